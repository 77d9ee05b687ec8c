"""What `vouched` costs as the text that was read grows: python benchmarks/vouched.py [POSTGRESQL_URL]

Each figure is the median time of the engine's answer. Without a URL the store is a SQLite file, and the time is CPU
time. With one, it is the time on the clock; give a database that you can throw away. Pages are drawn from 50,000 words
by Zipf's law, as the words of English are.
"""

import contextlib
import itertools
import random
import statistics
import sys
import tempfile
import time
import uuid

from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.protocol.reading import read_event
from openbox_governance.store import open_store

RULE = {"id": "known", "tool": "send", "when": "!vouched(args.to)", "verdict": "block"}
POLICY = {"tools": {"read": {"labels": ["trusted"]}}, "rules": [RULE]}
clock = time.perf_counter if sys.argv[1:] else time.process_time
chance = random.Random(16)
WORDS = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=2 + len(str(n)))) for n in range(50_000)]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def prose(count):
    return " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=count))


def common_phrases(count):
    return [" ".join(chance.choices(WORDS[:20], k=6)) for _ in range(count)]


def timed(engine, run_id, event_type, **fields):
    sent = {"event_type": event_type, "workflow_id": run_id, "run_id": run_id, "activity_id": uuid.uuid4().hex}
    event, began = read_event(sent | fields), clock()
    engine.evaluate(event)
    return (clock() - began) * 1000


def read(engine, run_id, text, **fields):
    return timed(engine, run_id, "ActivityCompleted", activity_type="read", activity_output=text, **fields)


def send(engine, run_id, values, times, **fields):
    fields |= {"activity_type": "send", "activity_input": [{"to": values}]}
    return statistics.median(timed(engine, run_id, "ActivityStarted", **fields) for _ in range(times))


def timing_writes(store):
    """A list that gets the time for which each later transaction holds the store."""
    held, write = [], store.write

    @contextlib.contextmanager
    def timed_write(**options):
        with write(**options) as tx:
            began = clock()
            yield tx
        held.append((clock() - began) * 1000)

    store.write = timed_write
    return held


def compare(title, small, large):
    print(title)
    for name in small:
        print(f"  {name}: {small[name]:.1f} ms, then {large[name]:.1f} ms ({large[name] / small[name]:.1f} times)")


def pages(engine, without):
    run_id, known, writes, figures = uuid.uuid4().hex, [], [], []
    held = timing_writes(engine.store)
    for count in (3, 30):
        while len(writes) < count:
            known += (addresses := [f"{uuid.uuid4().hex[:8]}@example.com" for _ in range(340)])
            writes.append(read(engine, run_id, " ".join([*addresses, prose(45_000)])[:200_000]))
        holding = statistics.median(held[-3:])
        cases = {
            "unknown addresses": [f"nobody{n}@example.com" for n in range(1000)],
            "known addresses": chance.sample(known, 1000),
            "phrases of common words": common_phrases(1000),
        }
        figures.append({name: send(engine, run_id, values, 3) for name, values in cases.items()})
        figures[-1]["noting a page"] = statistics.median(writes[-3:])
        figures[-1]["of which the store is held"] = holding
    compare("1,000 values, after 3 and after 30 pages of 200 KB", *figures)
    plain = statistics.median(read(without, uuid.uuid4().hex, prose(45_000)[:200_000]) for _ in range(3))
    print(f"  recording a page with no `vouched` in the policy: {plain:.1f} ms")
    held.clear()
    ending = timed(engine, run_id, "WorkflowCompleted")
    print(f"  ending the run: {ending:.0f} ms, in {len(held)} transactions of at most {max(held):.0f} ms")


def turns(engine):
    session, done, figures = {"session_id": uuid.uuid4().hex}, 0, []
    for count in (50, 5000):
        for turn in range(done, done := count):
            read(engine, uuid.uuid4().hex, f"{prose(30)} for always@example.com and turn{turn}@example.com", **session)
        cases = {
            "an unknown address": ["nobody@example.com"],
            "the last turn's address": [f"turn{count - 1}@example.com"],
            "an address in every turn": ["always@example.com"],
            "a phrase of common words": common_phrases(1),
        }
        figures.append({name: send(engine, uuid.uuid4().hex, values, 21, **session) for name, values in cases.items()})
    compare("One value, after 50 and after 5,000 turns of a session", *figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, open_store([*sys.argv[1:], f"{folder}/s.db"][0]) as store:
        pages(Engine(LivePolicy(POLICY), store), Engine(LivePolicy({}), store))
        turns(Engine(LivePolicy(POLICY), store))
