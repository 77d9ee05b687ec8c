"""Round trips to PostgreSQL for one call and one event: python -m benchmarks.postgres_round_trips POSTGRESQL_URL"""

import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks.listing import schema_in
from openbox_governance import Governance
from openbox_governance.store.postgres_connections import Connection
from tests.serving import server_thread, tool_start

POLICY = "version: 1\nrules: [{id: large, tool: pay, when: args.amount > 100, verdict: block}]\n"
TRIES = 12


@contextlib.contextmanager
def counted():
    """A list that gets an item for each round trip of this process."""
    trips, wait = [], Connection.wait
    Connection.wait = lambda *args, **options: trips.append(1) or wait(*args, **options)
    try:
        yield trips
    finally:
        Connection.wait = wait


@contextlib.contextmanager
def policy_file():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "openbox.yaml")).write_text(POLICY)
        yield str(path)


def usual_count(work):
    """The median, which leaves out a first connection and any upkeep in the background."""
    counts = []
    for number in range(TRIES):
        with counted() as trips:
            work(number)
        counts.append(len(trips))
    return sorted(counts)[TRIES // 2]


def of_a_call(address):
    """An embedded tool call inside a run: its start and its completion."""
    with policy_file() as policy, Governance(policy=policy, store=address) as governance:

        @governance.tool
        def pay(amount):
            return amount

        with governance.run_scope():
            return usual_count(pay)


def of_a_lone_call(address):
    """An embedded tool call that is a run of its own: four events."""
    with policy_file() as policy, Governance(policy=policy, store=address) as governance:

        @governance.tool
        def pay(amount):
            return amount

        return usual_count(pay)


def of_an_event(address):
    """A tool's start that reaches a server alone, with the look-up of its key."""
    with policy_file() as policy, server_thread(policy, address) as served:
        return usual_count(
            lambda n: served.evaluate(tool_start("pay", {"amount": n}, activity_id=str(n))).raise_for_status()
        )


if __name__ == "__main__":
    for measure in (of_a_call, of_a_lone_call, of_an_event):
        with schema_in(sys.argv[1]) as schema:
            print(f"{measure(schema):>3}  {measure.__doc__}")
