"""Long conditions, hashing and deleting are kept out of the transaction that others wait for."""

import random
from types import SimpleNamespace

import pytest

from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, search, verify
from openbox_governance.deadlines import AT_ONCE, WouldWait, by
from openbox_governance.engine import LivePolicy
from openbox_governance.engine import provenance as noting
from openbox_governance.engine.runs import NotYours
from openbox_governance.policy import Action
from openbox_governance.policy.conditions import condition, costs, postponing
from openbox_governance.protocol.reading import read_event
from openbox_governance.store import provenance
from tests.serving import WireEngine, event, tool_start

LONG = "args.x.exists(a, args.x.exists(b, a + b == args.sum))"
ITEMS = list(range(60))
VOUCHING = {
    "tools": {"read": {"labels": ["trusted"]}},
    "rules": [{"id": "known", "tool": "send", "when": "!vouched(args.to)", "verdict": "block"}],
}


def engine_with(store, *rules):
    return WireEngine(LivePolicy({"rules": [{"verdict": "block", **rule} for rule in rules]}), store)


@pytest.fixture
def watch(store, monkeypatch):
    """`watch(owner, name)` gives a list that says, for each call of that function, whether the store was held."""
    held, write = [], store.write

    class Watched:
        def __init__(self, **options):
            self._transaction = write(**options)

        def __enter__(self):
            held.append(True)
            return self._transaction.__enter__()

        def __exit__(self, *fault):
            held.pop()
            return self._transaction.__exit__(*fault)

    def watch(owner, name):
        calls, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(bool(held)) or real(*args))
        return calls

    monkeypatch.setattr(store, "write", Watched)
    return watch


@pytest.mark.parametrize(
    ("when", "args", "verdict"),
    [
        (LONG, {"x": ITEMS, "sum": 118}, "block"),
        (LONG, {"x": ITEMS, "sum": -1}, "allow"),
        (f"identity == 'Support' && {LONG}", {"x": ITEMS, "sum": 118}, "block"),
        (f"{LONG} || args.absent", {"x": ITEMS, "sum": -1}, "block"),
        ("size(args.x) > 5", {"x": [0] * 20_000}, "block"),
    ],
)
def test_a_long_condition_is_evaluated_once_with_the_store_free(store, watch, when, args, verdict):
    evaluations = watch(condition.Condition, "_in_full")
    engine = engine_with(store, {"id": "long", "when": when})
    assert engine.evaluate(tool_start("sort", args))["verdict"] == verdict
    assert evaluations == [False]
    assert [record.verdict for record in search(store, Filter(kinds=("tool",)))] == [verdict] and verify(store).ok


def test_a_short_condition_takes_one_transaction_and_many_long_ones_two(store, watch):
    engine = engine_with(store, *({"id": f"long {n}", "when": LONG} for n in range(8)))
    engine.evaluate(tool_start("sort", {"x": [], "sum": -1}, activity_id="first"))
    transactions = watch(postponing, "stop_if_postponed"), watch(postponing.Postponed, "work_out")
    engine.evaluate(tool_start("sort", {"x": [1, 2], "sum": -1}, activity_id="short"))
    assert transactions == ([True], [])
    engine.evaluate(tool_start("sort", {"x": ITEMS, "sum": -1}))
    assert transactions == ([True, True], [False])


def test_after_a_condition_runs_out_of_steps_the_later_ones_are_not_evaluated(store, watch, monkeypatch):
    monkeypatch.setattr(costs, "MAX_STEPS", 20_000)
    evaluations = watch(condition.Condition, "_in_full")
    engine = engine_with(store, *({"id": f"long {n}", "when": LONG} for n in range(3)))
    assert "20,000 steps" in engine.evaluate(tool_start("sort", {"x": ITEMS, "sum": -1}))["reason"]
    assert evaluations == [False]


def test_the_poll_that_lets_a_call_go_judges_it_with_the_store_free(store, watch):
    engine = engine_with(store, {"id": "long", "when": LONG, "verdict": "require_approval"})
    asked = engine.evaluate(tool_start("sort", {"x": ITEMS, "sum": 118}))
    Approvals(store).approve(asked["approval_id"], by="maria")
    evaluations = watch(condition.Condition, "_in_full")
    assert engine.poll("run", "call")["action"] == "allow"
    assert evaluations == [False]


@pytest.mark.parametrize("tries", [2, 4])
def test_postponing_changes_no_verdict(store, monkeypatch, tries):
    monkeypatch.setattr(costs, "QUICK_STEPS", 20)
    monkeypatch.setattr(costs, "MAX_STEPS", 700)
    monkeypatch.setattr(postponing, "_TRIES", tries)
    chance = random.Random(tries)
    conditions = [LONG, f"!{LONG}", "args.x.all(a, a != args.sum)", f"run.depth == 0 && {LONG}", f"{LONG} && args.no"]
    for number in range(40):
        verdicts = ["allow", "block", "halt", "require_approval"]
        rules = [
            {"id": f"r{n}", "when": chance.choice(conditions), "verdict": chance.choice(verdicts)} for n in range(3)
        ]
        limit = {"sum": "size(args.x.filter(a, a > 1))", "max": 4}
        engine = engine_with(store, *rules, {"id": f"cap {number}", "limit": limit})
        args = {"x": list(range(chance.randrange(10))), "sum": chance.choice([1, 1.0, True, 9, -1])}
        expected = engine.policy.decide(Action("tool", "sort", {"args": args, "run": {"depth": 0}}))
        found = engine.evaluate(tool_start("sort", args, run_id=f"run {number}"))
        assert (found["verdict"], found["policy_id"]) == (expected.verdict, expected.rule_id)


def test_events_of_one_transaction_do_not_share_an_outcome_for_values_that_python_calls_equal(store):
    engine = engine_with(store, {"id": "long", "when": f"{LONG} || type(args.flag) == bool"})
    sent = [tool_start("sort", {"x": ITEMS, "sum": -1, "flag": flag}, run_id=str(flag)) for flag in (1, True)]
    assert [each.kind for each in engine.evaluate_all([(read_event(raw), "") for raw in sent])] == ["allow", "block"]


def page(number, words=3000):
    text = " ".join(f"w{number}x{place}" for place in range(words))
    fields = {"activity_id": f"read {number}", "activity_type": "read", "status": "completed"}
    return event("ActivityCompleted", activity_output=text, metadata={"args": {"q": f"w{number}x0"}}, **fields)


def test_a_page_is_hashed_with_the_store_free_and_off_the_loop(store, watch):
    engine = WireEngine(LivePolicy(VOUCHING), store)
    engine.evaluate(page(0, words=5))
    if store.is_local:
        with pytest.raises(WouldWait):
            by(AT_ONCE, engine.evaluate, page(1))
    hashings = watch(noting, "_hashed")
    engine.evaluate(page(1))
    assert hashings == [False, False]
    verdicts = [engine.evaluate(tool_start("send", {"to": to}, activity_id=to))["verdict"] for to in ("w1x7", "w1x0")]
    assert verdicts == ["allow", "block"]


def test_what_a_run_has_read_is_deleted_in_steps_and_only_by_its_own_ending(store, monkeypatch):
    def left():
        with store.read() as tx:
            return [tx.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in ("sightings", "sighted_words")]

    monkeypatch.setattr(provenance, "_ROWS_AT_ONCE", 100)
    monkeypatch.setattr(provenance, "_BYTES_AT_ONCE", 1000)
    engine, steps = WireEngine(LivePolicy(VOUCHING), store), []
    for number in range(5):
        engine.evaluate(page(number, words=100))
    with pytest.raises(NotYours):
        engine.evaluate(event("WorkflowCompleted"), "key other")
    assert left() == [5, 500]
    # Not `time.sleep` itself, which other threads call too.
    monkeypatch.setattr(noting, "time", SimpleNamespace(sleep=lambda _: steps.append(left())))
    engine.evaluate(event("WorkflowCompleted"))
    assert steps == [[5, 399], [5, 298], [5, 197], [5, 96], [3, 96], [1, 96]] and left() == [0, 0]
