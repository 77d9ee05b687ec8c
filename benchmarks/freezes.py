"""What do freezes cost a gate? Give the address of an empty store, or none for a SQLite file."""

import contextlib
import itertools
import statistics
import sys
import tempfile
import time

from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.freezes import Freezes
from openbox_governance.protocol.reading import read_event
from openbox_governance.store import open_store, postgres_read_ahead, runs

ROUNDS, GATES = 21, 60
POLICY = {"rules": [{"id": "big", "tool": "pay", "when": "args.amount > 100", "verdict": "block"}]}
LOOK = "EXISTS (SELECT 1 FROM freezes)"
IDS = map(str, itertools.count())


def gate(engine, run_id):
    ids = {"workflow_id": run_id, "run_id": run_id, "activity_id": next(IDS)}
    sent = {"event_type": "ActivityStarted", **ids, "activity_type": "pay", "activity_input": [{"amount": 5}]}
    if engine.evaluate(read_event(sent), "key agent").kind != "allow":
        raise SystemExit("The call that is being measured was refused.")


def seconds_a_gate(engine):
    run_id = next(IDS)
    gate(engine, run_id)
    began = time.perf_counter()
    for _ in range(GATES):
        gate(engine, run_id)
    return (time.perf_counter() - began) / GATES


class Counting:
    """A transaction that counts its statements. Locks and deferred writes never differ, and are left out."""

    def __init__(self, tx, sent):
        self._tx, self._sent = tx, sent

    def __getattr__(self, name):
        return getattr(self._tx, name)

    def execute(self, sql, parameters=()):
        self._sent.append(sql)
        return self._tx.execute(sql, parameters)


def statements_a_gate(engine):
    run_id, sent, write = next(IDS), [], engine.store.write
    gate(engine, run_id)

    @contextlib.contextmanager
    def counted(**how):
        with write(**how) as tx:
            yield Counting(tx, sent)

    engine.store.write = counted
    gate(engine, run_id)
    engine.store.write = write
    return len(sent)


@contextlib.contextmanager
def never_looking(_):
    """The queries that read a run, without their look at the freezes."""
    looking = runs._FIND_LOCKED, postgres_read_ahead._READ
    assert all(LOOK in sql for sql in looking)
    runs._FIND_LOCKED, postgres_read_ahead._READ = (sql.replace(LOOK, "false") for sql in looking)
    yield
    runs._FIND_LOCKED, postgres_read_ahead._READ = looking


@contextlib.contextmanager
def ten_freezes(store):
    freezes = Freezes(store)
    added = [freezes.add(tool=f"other_{number}", reason="A benchmark.", by="me") for number in range(10)]
    yield
    for freeze in added:
        freezes.lift(freeze.id, by="me")


def main(address):
    cases = {
        "not looking": never_looking,
        "no freeze": contextlib.nullcontext,
        "10 freezes on other tools": ten_freezes,
    }
    times, counts = {name: [] for name in cases}, {}
    with open_store(address) as store:
        engine = Engine(LivePolicy(POLICY), store)
        for _ in range(ROUNDS):
            for name, case in cases.items():
                with case(store):
                    counts[name] = statements_a_gate(engine)
                    times[name].append(seconds_a_gate(engine))
    for name, taken in times.items():
        ratio = statistics.median(one / plain for one, plain in zip(taken, times["not looking"], strict=True))
        print(f"{name}: {counts[name]} statements, {statistics.median(taken) * 1e6:.0f} µs a gate, {ratio:.2f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if sys.argv[1:] else f"{folder}/governance.db")
