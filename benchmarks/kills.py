"""Kills an agent that decides locally, again and again, and holds the server's record against what really ran.

Usage: python -m benchmarks.kills [KILLS [SEED]]. It exits with 1 if anything is wrong.
"""

import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.distance import at_a_distance
from benchmarks.served import served
from openbox_governance import Governance
from openbox_governance.audit import Filter, list_runs, reading, verify
from openbox_governance.store import open_store, records

ROOT = Path(__file__).parent.parent
# The server is this far away, so that a kill finds calls that have run and that it has not heard of.
ROUND_TRIP = 0.05
POLICY = """
version: 1
rules:
  - {id: large, tool: pay, when: args.amount > 100, verdict: block}
budgets: {tool_calls: 1000}
"""


def _governance(url, home):
    return Governance(api_url=url, api_key=os.environ["OPENBOX_API_KEY"], decide="local", store=f"{home}/agent.db")


def _agent(url, home, name):
    """It works until it is killed. The first thing that its tool does is to write down that it ran."""
    governance, numbers = _governance(url, home), itertools.count()
    notes = os.open(f"{home}/ran", os.O_WRONLY | os.O_APPEND)

    @governance.tool
    def pay(call, amount):
        os.write(notes, f"{call}\n".encode())
        time.sleep(0.002)
        return "paid"

    while True:
        with governance.run_scope("Pay the invoices."):
            for _ in range(12):
                pay(f"{name}-{next(numbers)}", 5)


def _kill_one(command, env, notes, chance):
    """Most die after some calls. Others die early, while they deliver what the last one left."""
    with notes.open() as ran, subprocess.Popen(command, cwd=ROOT, env=env) as agent:
        try:
            ran.read()
            wanted = 0 if chance.random() < 0.1 else chance.randint(1, 40)
            time.sleep(0 if wanted else chance.uniform(0.3, 1))
            deadline = time.monotonic() + 60
            while (wanted := wanted - ran.read().count("\n")) > 0:
                if agent.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit("The agent did not make its calls.")
                time.sleep(0.002)
        finally:
            agent.kill()


def _on_disk(home):
    return list(home.glob("agent.db.outbox/*/[0-9r]*/*"))


def _starts(store):
    ids = [run.run_id for run in list_runs(store, Filter())]
    with store.read() as tx:
        return [row for run_id in ids for row in records.of_run(tx, run_id) if row.kind == "tool"]


def kills(home, count=100, seed=1):
    """What is wrong, which should be nothing, and the counts that show what the kills reached."""
    chance, notes, reached = random.Random(seed), home / "ran", Counter()
    notes.touch()
    with (
        served(home, POLICY, "--share-policy") as (near, key),
        at_a_distance(near, ROUND_TRIP) as url,
        open_store(home / "server.db") as store,
    ):
        command, env = [sys.executable, "-m", "benchmarks.kills"], os.environ | {"OPENBOX_API_KEY": key}
        for number in range(count):
            _kill_one([*command, "agent", url, str(home), str(number)], env, notes, chance)
            reached["kills that left events on disk"] += bool(_on_disk(home))
        subprocess.run([*command, "deliver", url, str(home)], cwd=ROOT, env=env, check=True)
        starts, is_chain_whole = _starts(store), verify(store).ok
    ran = notes.read_text().split()
    recorded = Counter(reading.event_of(row).input["call"] for row in starts if row.verdict == "allow")
    wrong = [f"call {call} ran, and has {recorded[call]} starts in the record" for call in ran if recorded[call] != 1]
    wrong += [f"{path} was not delivered" for path in _on_disk(home)]
    wrong += [] if is_chain_whole else ["the chain does not verify"]
    reached["calls that ran"] = len(ran)
    reached["starts that the agent allowed itself"] = sum("local" in row.body for row in starts)
    reached["starts whose call was killed before it ran"] = len(recorded.keys() - set(ran))
    return wrong, reached


def main(count="100", seed="1"):
    with tempfile.TemporaryDirectory() as home:
        wrong, reached = kills(Path(home), int(count), int(seed))
    for what, number in reached.items():
        print(f"{number:8,}  {what}")
    print("\n".join(wrong) or f"After {count} kills, each call that ran has exactly one start in the server's record.")
    return 1 if wrong else 0


if __name__ == "__main__":
    if sys.argv[1:2] == ["agent"]:
        _agent(*sys.argv[2:])
    elif sys.argv[1:2] == ["deliver"]:
        _governance(*sys.argv[2:]).close()
    else:
        sys.exit(main(*sys.argv[1:]))
