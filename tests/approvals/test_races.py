"""Run as `test_races.py STORE`, this file is the warm parent that forks the racers and prints how each round ended."""

import asyncio
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from openbox_governance import ApprovalExpiredError, ApprovalRejectedError, OpenBoxAgentRTGovernance
from openbox_governance.approvals import Approvals, NotWaiting
from openbox_governance.audit import verify
from openbox_governance.run.checkpoint import CannotResume, OutcomeUnknown
from openbox_governance.store import open_store, records, runs
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user

ASK = {"tool": "pay", "verdict": "require_approval"}
RULES = [ASK | {"id": "ask"}, ASK | {"id": "hurry", "when": "args.hurry", "expires": "0.05s"}]


def rounds(store):
    """Each racer opens a connection, which makes a round on PostgreSQL slow."""
    return 30 if "://" in store else 200


def leave(line):
    with open("effects", "a") as effects:
        effects.write(f"{line}\n")


@contextlib.contextmanager
def agent(store, number, hurry=False):
    def pay(args):
        leave(f"paid {args['round']}")
        time.sleep(0.004)

    tools = Tools(look=lambda args: leave(f"looked {number}"), pay=pay)
    script = [call("look"), call("pay", round=number, hurry=hurry), "Paid."]
    with OpenBoxAgentRTGovernance(policy={"rules": RULES}, store=store, on_approval="pause", instrument=False) as built:
        yield built, built.govern_loop(loop_of(script, tools))


def start(store, number, hurry):
    with agent(store, number, hurry) as (_, loop):
        return asyncio.run(loop.run(AGENT, user()))


def resume(store, number, run_id):
    ends = (CannotResume, OutcomeUnknown, ApprovalRejectedError, ApprovalExpiredError)
    with agent(store, number) as (_, loop), contextlib.suppress(*ends):
        asyncio.run(loop.resume(AGENT, run_id))


def decide(store, number, approval_id, how):
    with open_store(store) as opened, contextlib.suppress(NotWaiting):
        getattr(Approvals(opened), how)(approval_id, by=how)
        leave(f"{how} {number}")


def fork(chance, deadly, delay, span, work, *arguments):
    """It starts within `delay`. With probability `deadly` it gets SIGKILL at some moment of its work."""
    wait, life = chance.uniform(0, delay), chance.uniform(1e-4, span) if chance.random() < deadly else 0
    if pid := os.fork():
        return pid
    try:
        time.sleep(wait)
        # Processor time, so that a busy machine does not move every death to the start.
        signal.signal(signal.SIGPROF, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        signal.setitimer(signal.ITIMER_PROF, life)
        work(*arguments)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def join(*pids):
    statuses = [os.waitpid(pid, 0)[1] for pid in pids]
    assert set(statuses) <= {0, signal.SIGKILL}, "a racer failed"


def play(store, number, span):
    chance = random.Random(number)
    paused = start(store, number, chance.random() < 0.25)
    if not paused.approval_ids:
        return paused.run_id
    answers = chance.choice([["approve"], ["approve"], ["approve", "reject"], ["approve", "reject"], []])
    join(
        *[fork(chance, 0.15, 0.03, span / 3, decide, store, number, *paused.approval_ids, how) for how in answers],
        *[fork(chance, 0.6, 0.06, span, resume, store, number, paused.run_id) for _ in range(2)],
    )
    resume(store, number, paused.run_id)
    return paused.run_id


def race(store):
    for _ in range(2):
        began = time.process_time()
        warm = start("warm.db", -1, False)
        decide("warm.db", -1, *warm.approval_ids, "approve")
        resume("warm.db", -1, warm.run_id)
    span = 1.5 * (time.process_time() - began)
    os.remove("effects")
    run_ids = []
    for number in range(rounds(store)):
        with contextlib.suppress(ApprovalExpiredError):  # on a slow machine it can expire before it pauses
            run_ids.append((number, play(store, number, span)))
    print(json.dumps(run_ids))


def ending(run, kept, is_listed):
    if run.ended_at is None:
        assert is_listed, f"run {run.run_id} is lost: {run.status}, but neither pending nor resumable"
        return "resumable"
    keys = [record.event_key for record in kept]
    opened, closed = (sorted(key.split()[1] for key in keys if key.startswith(edge)) for edge in ("start ", "end "))
    assert (opened, keys.count("run_ended"), keys[-1]) == (closed, 1, "run_ended")
    if run.status == "completed":
        return "completed"
    if run.status == "abandoned" or "OutcomeUnknown" in json.dumps(kept[-1].body):
        return "reported dead"
    (refusal,) = {record.verdict for record in kept if record.kind == "approval"}
    assert refusal in ("rejected", "expired")
    return refusal


def test_no_race_or_death_runs_a_call_twice_runs_it_unapproved_or_loses_it(store_address):
    root = str(Path(__file__).parents[2])
    command = [sys.executable, __file__, store_address]
    raced = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": root})
    assert raced.returncode == 0, raced.stderr
    effects, endings = Counter(Path("effects").read_text().splitlines()), Counter()
    assert max(effects.values()) == 1
    with open_store(store_address) as store:
        desk = Approvals(store)
        listed = {each.run_id for each in (*desk.pending(), *desk.resumable())}
        for number, run_id in json.loads(raced.stdout):
            with store.read() as tx:
                run, kept = runs.find(tx, run_id), records.of_run(tx, run_id)
            endings[how := ending(run, kept, run_id in listed)] += 1
            answers = [record.verdict for record in kept if record.kind == "approval"]
            assert len({"approved", "rejected", "expired"}.intersection(answers)) <= 1
            assert not effects[f"approve {number}"] or "approved" in answers
            assert not effects[f"reject {number}"] or "rejected" in answers
            if effects[f"paid {number}"]:
                assert answers == ["approved", "used"] and how in ("completed", "reported dead")
                result = [record for record in kept if record.kind == "tool_result"][-1].body["event"]
                assert result["status"] == "completed" or result["metadata"]["outcome"] == "outcome unknown"
            else:
                assert how != "completed"
        assert verify(store).ok
    print(endings)
    assert endings.total() > rounds(store_address) / 2
    rare = set() if "://" in store_address else {"rejected", "expired", "resumable", "reported dead"}
    assert set(endings) >= {"completed", *rare}


if __name__ == "__main__":
    race(sys.argv[1])
