"""What an agent is told of its policy, its stops and its freezes, and for how long it relies on that."""

import contextlib
import logging
import sqlite3
from contextvars import Context
from dataclasses import replace

import pytest
import yaml

from openbox_governance import Governance, GovernanceAPIError, GovernanceBlockedError, GovernanceHaltError
from openbox_governance.approvals import Approvals
from openbox_governance.engine import policies
from openbox_governance.local import held_policy
from openbox_governance.protocol.sharing import SHARED_POLICY_PATH
from openbox_governance.run import repeats
from openbox_governance.runtimes import Paused
from openbox_governance.testing import FakeCore
from tests.local.deciding import AN_HOUR, deciders, fetch_now, is_delivered, local_agent, rows, think, use
from tests.serving import event, server_thread, until

pytestmark = pytest.mark.only_on("sqlite", "test_record.py has what the store matters for")


def blocking(tool):
    return {"version": 1, "rules": [{"id": f"no-{tool}", "tool": tool, "verdict": "block"}]}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(policies, "STILL_SECONDS", 0)

    def write(name, policy):
        (tmp_path / "next").write_text(yaml.safe_dump(policy))
        return (tmp_path / "next").replace(tmp_path / name)

    return write


def freeze(served, **selectors):
    return served.post("/api/v1/freezes", json={"reason": "Under audit.", **selectors}).raise_for_status().json()["id"]


def test_an_agent_gets_the_base_and_its_own_file_and_nothing_of_anyone_elses(write):
    files = {"agent": write("own.yaml", blocking("own")), "other": write("other.yaml", blocking("secret"))}
    with server_thread(write("base.yaml", blocking("base")), "s.db", files, share_policy=True) as served:
        other = served.new_key("other", "agent")
        served.evaluate(event("WorkflowStarted", "theirs"), other)
        served.post("/api/v1/runs/theirs/stop").raise_for_status()
        freeze(served, agent="other", tool="secret")
        mine = freeze(served, context={"customer": "secret"})
        told = served.post(SHARED_POLICY_PATH, "agent", json={"run_ids": ["theirs"]})
        assert not any(word in told.text for word in ("secret", "theirs", "audit", "approver"))
        assert told.json()["freezes"] == [{"id": mine, "tool": None, "context": ["customer"]}]
        again = served.post(SHARED_POLICY_PATH, "agent", json={"digest": told.json()["digest"]}).json()
        assert (again["base"], again["own"]) == (None, None)
        assert served.post(SHARED_POLICY_PATH, "agent", json={"run_ids": ["\0"]}).status_code == 400
        with local_agent(served) as agent:
            assert [use(agent, tool) for tool in ("base", "own", "secret")] == [
                "block no-base",
                "block agent/no-own",
                {},
            ]
        assert rows(served, "tool")[-1]["body"]["local"] == told.json()["digest"]


def test_a_change_of_policy_a_stop_and_a_freeze_arrive_in_the_background(write):
    with (
        server_thread(write("base.yaml", {"version": 1}), "s.db", share_policy=True) as served,
        local_agent(served, policy_max_age_seconds=0.3) as agent,
        pytest.raises(GovernanceHaltError),
        agent.run_scope() as run,
    ):
        held = agent._kernel.judge.held

        def after_the_next_fetch():
            for _ in range(2):  # the first may have been on its way
                last = held.latest
                until(lambda last=last: held.latest is not last)

        write("base.yaml", blocking("pay"))
        frozen = freeze(served, tool="wi*")
        after_the_next_fetch()
        assert [use(agent, "pay"), use(agent, "wipe")] == ["block no-pay", f"block freeze:{frozen}"]
        until(lambda: is_delivered(agent))  # or a reply would tell it of the stop
        served.post(f"/api/v1/runs/{run.run_id}/stop").raise_for_status()
        after_the_next_fetch()
        assert use(agent, "look") == "halt None"


def test_after_a_dispute_the_rest_of_the_run_is_the_servers(write):
    with server_thread(write("base.yaml", {"version": 1}), "s.db", share_policy=True) as served:
        with local_agent(served) as agent, agent.run_scope() as run:
            write("base.yaml", blocking("pay"))
            with agent.activity("pay"):
                until(lambda: run.delivery._local._family.is_left_to_server, 20)
            assert use(agent, "pay") == "block no-pay"
        assert deciders(served) == [("pay", "disputed"), ("pay", "server")]


def test_a_policy_that_is_not_the_one_that_its_digest_names_is_not_used(serving, monkeypatch, caplog):
    read = held_policy.read_shared_policy
    monkeypatch.setattr(held_policy, "read_shared_policy", lambda reply: replace(read(reply), base="version: 1"))
    served = serving(blocking("pay"), share_policy=True)
    with Governance(**served.options, decide="local", on_tool_block="tell_model") as agent:
        fetch_now(agent)
        assert use(agent, "pay") == "block no-pay"
    assert "does not have the digest that it named" in caplog.text


def test_a_freeze_on_one_customer_costs_the_others_one_question_a_run(serving):
    served = serving(share_policy=True)
    frozen = freeze(served, context={"customer": 7})
    with local_agent(served) as agent:
        use(agent, "nobody")
        with agent.context(customer=8), pytest.raises(GovernanceHaltError), agent.run_scope():
            use(agent, "first"), use(agent, "second")
            with agent.context(customer="7"):
                assert use(agent, "frozen") == f"halt freeze:{frozen}"
    assert [who for _, who in deciders(served)] == ["agent", "server", "agent", "server"]


def test_a_freeze_of_everything_and_one_of_the_tool_around_a_sub_agent_hold(serving):
    served = serving(share_policy=True)
    with local_agent(served) as agent:
        with contextlib.suppress(Exception), agent.activity("delegate"), agent.run_scope():
            until(lambda: is_delivered(agent))
            frozen = freeze(served, tool="delegate")
            fetch_now(agent)
            inside = use(agent, "look")
        assert inside == f"block freeze:{frozen}"
        frozen = freeze(served, all=True)
        fetch_now(agent)
        assert use(agent, "look") == f"halt freeze:{frozen}"
    assert deciders(served) == [("delegate", "agent"), *[("look", "server")] * 2]


@pytest.mark.parametrize("on_api_error", ["fail_closed", "fail_open"])
def test_past_its_age_the_copy_is_not_used_and_on_api_error_applies(write, jump, on_api_error):
    with server_thread(write("base.yaml", {"version": 1}), "s.db", share_policy=True) as served:
        agent = local_agent(served, on_api_error=on_api_error, timeout_seconds=0.2)
    with agent, contextlib.suppress(GovernanceAPIError), agent.run_scope() as run:
        assert (use(agent, "look"), run.unchecked) == ({}, False)
        jump(AN_HOUR)
        use(agent, "look")
    assert (run.unchecked, run.refusal is None) == (on_api_error == "fail_open",) * 2


def test_costs_that_were_counted_at_other_prices_are_not_relied_on(write):
    def priced(price):
        return write("base.yaml", {"budgets": {"cost_usd": 1}, "prices": {"m": {"input": price, "output": 0}}})

    with (
        server_thread(priced(1), "s.db", share_policy=True) as served,
        local_agent(served) as agent,
        pytest.raises(GovernanceHaltError),
        agent.run_scope() as run,
    ):
        priced(1e6)
        think(agent)
        until(lambda: not run.delivery.queued())
        fetch_now(agent)
        assert use(agent, "look") == "halt budgets.cost_usd"


def test_a_revoked_key_ends_local_verdicts_at_the_next_fetch(serving):
    served = serving(share_policy=True)
    with local_agent(served, timeout_seconds=0.2) as agent:
        served.revoke(served.key["agent"])
        fetch_now(agent)
        with pytest.raises(Exception, match=r"401"), agent.activity("look"):
            pytest.fail("it ran")


@pytest.mark.parametrize(
    ("server", "says"),
    [("unshared", "--share-policy"), ("hosted", "upgrade it"), ("of another version", "version '9.9'")],
)
def test_a_server_that_cannot_share_is_asked_with_one_warning(serving, monkeypatch, caplog, server, says):
    monkeypatch.setattr("openbox_governance.server.sharing.__version__", "9.9")
    with FakeCore() if server == "hosted" else contextlib.nullcontext(serving(share_policy=server != "unshared")) as at:
        with Governance(**at.options, decide="local") as agent:
            assert use(agent, "look") == {}
            fetch_now(agent)
            assert use(agent, "look") == {}
        if server == "hosted":
            at.assert_closed()
            assert "local" not in str([sent.get("metadata") for sent in at.events])
        else:
            assert deciders(at) == [("look", "server")] * 2
    (warning,) = (record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)
    assert 'decide="local" has no effect' in warning and says in warning


def test_an_idle_agent_stops_fetching_and_starts_again_with_its_next_run(serving, monkeypatch):
    monkeypatch.setattr(held_policy, "IDLE_SECONDS", 0)
    with local_agent(serving(share_policy=True), policy_max_age_seconds=0.15) as agent:
        held = agent._kernel.judge.held
        until(lambda: not held._is_following)
        last = held.latest
        with agent.run_scope():
            assert until(lambda: held.latest is not last)


@pytest.mark.parametrize("news", ["none", "freeze", "stop", "policy", "age"])
def test_a_repeat_reuses_no_verdict_from_before_the_copy_changed_or_ran_out(write, monkeypatch, jump, news):
    monkeypatch.setattr(repeats, "JUDGED_ONE_BY_ONE", 0)
    monkeypatch.setattr(repeats, "REUSE_SECONDS", 10 * AN_HOUR)
    folding = {"version": 1, "fold_repeats": True}
    rule = {"id": "drop", "event": "db", "when": "db.operation == 'DROP'", "verdict": "block"}
    with server_thread(write("base.yaml", folding | {"rules": [rule]}), "s.db", share_policy=True) as served:
        stricter = folding | {"rules": [rule | {"when": "true"}]}
        with (
            local_agent(served, instrument=True) as agent,
            contextlib.closing(sqlite3.connect(":memory:")) as database,
            contextlib.suppress(GovernanceBlockedError, GovernanceHaltError),
            agent.run_scope() as run,
            agent.activity("query"),
        ):
            for _ in range(110):
                database.execute("SELECT 1")
            until(lambda: is_delivered(agent))
            judged = len(Context().run(rows, served, "operation"))
            change = {
                "freeze": lambda: freeze(served, tool="query"),
                "stop": lambda: served.post(f"/api/v1/runs/{run.run_id}/stop"),
                "policy": lambda: write("base.yaml", stricter),
                "age": lambda: jump(AN_HOUR),
            }
            Context().run(change.get(news, list))
            if news != "age":
                fetch_now(agent)
            database.execute("SELECT 1")
        asked = [row["verdict"] for row in rows(served, "operation") if "local" not in row["body"]]
    assert judged < 110
    assert asked == {"none": [], "age": ["allow"], "stop": ["halt"]}.get(news, ["block"])


def test_a_resumed_run_has_a_tool_frozen_for_a_customer_that_only_its_first_process_saw(serving):
    served = serving({"rules": [{"id": "ask", "tool": "refund", "verdict": "require_approval"}]}, share_policy=True)
    with local_agent(served, on_approval="pause") as agent:
        with (scope := agent.run_scope(can_pause=True)) as run:
            with agent.context(customer=7):
                use(agent, "look")
            with pytest.raises(Paused), agent.activity("refund", key="k"):
                pass
            scope.pause({})
        Approvals(served.store).approve(served.waiting()["id"], by="li")
        with agent.resume_scope(run.run_id, lambda _: None):
            use(agent, "first")
            until(lambda: is_delivered(agent))
            frozen = freeze(served, tool="wipe", context={"customer": 7})
            fetch_now(agent)
            assert [use(agent, "look"), use(agent, "wipe")] == [{}, f"block freeze:{frozen}"]
    assert deciders(served)[-2:] == [("look", "agent"), ("wipe", "server")]
