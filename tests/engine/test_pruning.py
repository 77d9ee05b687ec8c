import random

import pytest

from openbox_governance.engine import LivePolicy, pruning
from openbox_governance.store import facts, policies
from openbox_governance.store.clock import now
from tests.authoring.recording import command
from tests.engine.test_giving_back import HOUR, end, start
from tests.engine.test_limits import capped
from tests.serving import WireEngine, event, tool_start

AFTER = {"rules": [{"id": "leak", "tool": "send", "after": "read", "verdict": "block"}]}


@pytest.fixture
def clock(monkeypatch):
    """The time of charges, uses and pruning. It starts long ago."""
    moment = [now() - 10_000 * HOUR]
    for module in (facts, pruning):
        monkeypatch.setattr(module, "now", lambda: moment[0])
    monkeypatch.setattr(pruning, "BATCH", 2)
    return moment


def count(store, table):
    with store.read() as tx:
        return tx.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize("windows", [(5,), (5, 30), (5, None)])
def test_pruning_changes_no_verdict_of_any_policy_that_shares_the_store(store, clock, windows):
    chance, standing, engines = random.Random(16), {}, {}
    for hours in windows:
        window = {"window": f"{hours}h"} if hours else {}
        policy = capped(sum="args.amount", per="context.who", max=(hours or 40) * 2, **window)
        engines[hours] = WireEngine(LivePolicy(policy), store)
        assert engines[hours].policy
    for call in map(str, range(80)):
        clock[0] += chance.choice([1, HOUR, HOUR, 9 * HOUR])
        hours, who, amount = chance.choice(windows), chance.choice("abc"), chance.randrange(1, 9)
        since = clock[0] - hours * HOUR if hours else 0
        spent = sum(each for at, whose, each in standing.values() if at > since and whose == who)
        fits = spent + amount <= (hours or 40) * 2
        assert (start(engines[hours], call, amount, call, metadata={"context": {"who": who}}) == "allow") is fits
        standing |= {call: (clock[0], who, amount)} if fits else {}
        if chance.random() < 0.3:
            pruning.prune_facts(store, now())
    assert count(store, "charges") < len(standing) / 2


@pytest.mark.parametrize(("window", "left"), [({"window": "1h"}, 0), ({}, 1)])
def test_an_old_account_goes_unless_a_limit_has_no_window(store, store_address, clock, window, left):
    engine, first = WireEngine(LivePolicy(capped(max=3, **window)), store), clock[0]
    for call in "abc":
        start(engine, call, 1)
    engine.evaluate(event("WorkflowCompleted"), "key")
    clock[0] = now()
    pruning.prune_facts(store, first)
    assert command("audit", "prune", "--before", "2999-01-01", "--dry-run", "--store", store_address).status == 0
    assert (count(store, "charges"), count(store, "used_tools")) == (3, 1)
    assert command("audit", "prune", "--before", "2999-01-01", "--store", store_address).status == 0
    assert (count(store, "charges"), count(store, "used_tools")) == (left, 0)
    assert start(engine, "d", 1, "later") == ("block" if left else "allow")


@pytest.mark.parametrize("window", [{"window": "1h"}, {}])
def test_a_pruned_charge_is_still_given_back_exactly(store, clock, window):
    engine = WireEngine(LivePolicy(capped(sum="args.amount", max=100, **window)), store)
    start(engine, "late", 30)
    start(engine, "b", 10)
    clock[0] += 5 * HOUR
    pruning.prune_facts(store, now())
    start(engine, "c", 50)
    end(engine, "late")
    room = 50 if window else 40
    assert [start(engine, "d", room + 1), start(engine, "e", room)] == ["block", "allow"]


def test_what_after_can_still_read_stays(store):
    engine = WireEngine(LivePolicy(AFTER), store)
    for run_id, fields in {"ended": {}, "open": {}, "parent": {}, "turn": {"session_id": "s"}}.items():
        for tool in ("read", "other"):
            engine.evaluate(tool_start(tool, run_id=run_id, activity_id=tool, **fields))
    engine.evaluate(event("WorkflowStarted", "child", parent_workflow_id="parent"))
    for run_id in ("ended", "parent", "turn"):
        engine.evaluate(event("WorkflowCompleted", run_id))
    pruning.prune_facts(store, now())
    assert count(store, "used_tools") == 5
    for run_id, fields in {"open": {}, "child": {}, "next turn": {"session_id": "s"}}.items():
        assert engine.evaluate(tool_start("send", run_id=run_id, **fields))["verdict"] == "block"


def test_a_use_that_was_repeated_since_the_date_stays(store, clock):
    engine = WireEngine(LivePolicy({}), store)
    for run_id in "ab":
        clock[0] += HOUR
        engine.evaluate(tool_start("read", run_id=run_id, session_id="s"))
    pruning.prune_facts(store, clock[0] - 1)
    assert WireEngine(LivePolicy(AFTER), store).evaluate(tool_start("send", session_id="s"))["verdict"] == "block"


def test_charges_from_before_they_named_their_rule_stay_for_the_longest_window(store, clock):
    other = {"id": "other", "tool": "x", "limit": {"window": "1h", "max": 1}, "verdict": "block"}
    engine = WireEngine(LivePolicy(capped(other, window="9h", max=1)), store)
    start(engine, "a", 1)
    engine.evaluate(event("WorkflowCompleted"), "key")
    with store.write() as tx:
        tx.execute("UPDATE charges SET rule_id = NULL")
    for left in (1, 0):
        clock[0] += 5 * HOUR
        pruning.prune_facts(store, now())
        assert count(store, "charges") == left


def test_a_policy_that_cannot_be_read_keeps_everything(store, clock):
    start(WireEngine(LivePolicy(capped(max=3)), store), "a", 1)
    with store.write() as tx:
        policies.keep(tx, "f" * 64, "rules: 7")
    assert "cannot read policy ffff" in pruning.prune_facts(store, now())
