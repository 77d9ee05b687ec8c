import random
from pathlib import Path

import pytest
import yaml

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.audit import Filter, export_rows, search
from openbox_governance.engine import LivePolicy
from openbox_governance.store import facts
from tests.authoring.recording import command
from tests.engine.test_limits import capped
from tests.serving import WireEngine, event, tool_start

HOUR = 3600 * 10**6


def start(engine, call, amount, run_id="run", **fields):
    return engine.evaluate(tool_start("pay", {"amount": amount}, run_id, call, **fields), "key")["verdict"]


def end(engine, call, outcome="not run", run_id="run", **fields):
    sent = {"activity_id": call, "activity_type": "pay", "status": "failed", "metadata": {"outcome": outcome}}
    engine.evaluate(event("ActivityCompleted", run_id, **sent, **fields), "key")


@pytest.fixture
def engine(store):
    return WireEngine(LivePolicy(capped(sum="args.amount", max=100)), store)


def test_a_call_that_never_started_gives_its_amount_back_once_and_the_record_says_so(engine, store):
    assert [start(engine, "kept", 40), start(engine, "late", 60), start(engine, "over", 1)] == [
        "allow",
        "allow",
        "block",
    ]
    for call in ("late", "late", "over"):
        end(engine, call)
    assert [start(engine, "more", 61), start(engine, "rest", 60)] == ["block", "allow"]
    assert [each.body.get("given_back") for each in search(store, Filter(kinds=("tool_result",)))] == [["cap"], None]
    assert sum("given back" in (row["caveats"] or "") for row in export_rows(store, Filter())) == 1


@pytest.mark.parametrize("outcome", [None, "outcome unknown", "may have partly run"])
def test_a_call_that_may_have_run_keeps_its_amount_whatever_is_said_later(engine, outcome):
    start(engine, "a", 100)
    end(engine, "a", outcome)
    end(engine, "a")
    end(engine, "a", run_id="another")
    assert start(engine, "b", 1) == "block"


def test_a_start_that_its_completion_overtook_takes_nothing(engine):
    end(engine, "late")
    assert [start(engine, "late", 100), start(engine, "next", 100)] == ["block", "allow"]


def test_nothing_is_kept_about_a_call_once_its_run_has_ended(engine, store):
    start(engine, "a", 100)
    engine.evaluate(event("WorkflowCompleted"), "key")
    with store.read() as tx:
        assert tx.execute("SELECT count(*) FROM reservations").fetchone()[0] == 0
    assert start(engine, "b", 1, "another") == "block"


def test_a_sliding_window_is_as_if_the_call_had_never_been_made(store, monkeypatch):
    engine = WireEngine(LivePolicy(capped(sum="args.amount", window="10h", max=25)), store)
    chance, clock, standing = random.Random(16), [facts.now()], {}
    monkeypatch.setattr(facts, "now", lambda: clock[0])
    monkeypatch.setattr(facts, "_ROWS_AT_ONCE", 2)
    for call in map(str, range(120)):
        clock[0] += chance.randrange(1, 3 * HOUR)
        amount = chance.randrange(1, 12)
        fits = amount + sum(each for at, each in standing.values() if at > clock[0] - 10 * HOUR) <= 25
        assert start(engine, call, amount) == ("allow" if fits else "block")
        if fits:
            standing[call] = (clock[0], amount)
        if standing and chance.random() < 0.3:
            end(engine, gone := chance.choice(list(standing)[-8:]))
            del standing[gone]


@pytest.mark.parametrize("gates_again", [None, "always"])
def test_an_approved_call_is_charged_where_it_starts(store, store_address, gates_again):
    ask = {"id": "ask", "when": "args.amount == 100", "verdict": "require_approval"}
    engine = WireEngine(LivePolicy(capped(ask, sum="args.amount", max=100)), store)
    assert start(engine, "a", 100, metadata={"gates_again": gates_again}) == "require_approval"
    with Governance(policy={}, store=store_address) as governance:
        governance.approvals.approve(governance.approvals.pending()[0].id, by="finance")
    engine.poll("run", "a", "key")
    if gates_again:
        end(engine, "a", error={"type": "Superseded"})
        assert start(engine, "again", 100, metadata={"resumes": "a"}) == "allow"
        end(engine, "a")
    assert start(engine, "b", 1) == "block"
    end(engine, "again" if gates_again else "a")
    assert start(engine, "c", 99) == "allow"


@pytest.mark.parametrize("kind", ["prompt", "model"])
def test_a_model_call_that_replaces_its_prescreen_is_charged_once(store_address, kind):
    policy, ran = {"rules": [{"id": "cap", "event": kind, "limit": {"max": 3}, "verdict": "block"}]}, []
    with Governance(policy=policy, store=store_address) as governance, pytest.raises(GovernanceBlockedError):
        for number in range(5):
            with governance.run_scope("hi", model="small"), governance.model_call("hi", model="large"):
                ran.append(number)
    assert ran == [0, 1, 2]


def test_a_prescreen_gives_way_to_a_call_that_overtakes_its_completion(store):
    engine = WireEngine(
        LivePolicy({"rules": [{"id": "cap", "event": "model", "limit": {"max": 1}, "verdict": "block"}]}), store
    )

    def ask(call, **metadata):
        return engine.evaluate(
            tool_start("llm_call", {"prompt": "hi"}, "run", call, model="m", metadata=metadata), "key"
        )

    assert [ask("early")["verdict"], ask("real", replaces="early")["verdict"]] == ["allow", "allow"]
    end(engine, "early")
    assert ask("next")["verdict"] == "block"


def test_a_replay_gives_back_what_the_engine_did(store, store_address):
    Path("p.yaml").write_text(yaml.safe_dump(capped(sum="args.amount", max=100)))
    engine = WireEngine(LivePolicy("p.yaml"), store)
    start(engine, "a", 60)
    start(engine, "b", 40)
    end(engine, "a")
    end(engine, "late")
    assert [start(engine, "late", 1), start(engine, "c", 60), start(engine, "d", 1)] == ["block", "allow", "block"]
    assert command("policy", "replay", "p.yaml", "--store", store_address).status == 0
