"""The server's record of the verdicts that agents gave themselves."""

import json

import pytest

from openbox_governance.approvals import Approvals
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.protocol.sharing import SHARED_POLICY_PATH
from openbox_governance.store import policies
from tests.authoring.recording import command
from tests.local.deciding import deciders, local_agent, rows, use
from tests.serving import event, tool_start, until

POLICY = {
    "rules": [
        {"id": "no-wipe", "tool": "wipe", "verdict": "block"},
        {"id": "ask", "tool": "refund", "verdict": "require_approval"},
        {"id": "read-it", "event": "tool_result", "tool": "pay", "verdict": "require_approval"},
        {"id": "cap", "tool": "pay", "limit": {"max": 1}, "verdict": "block"},
        {"id": "slow", "tool": "late", "when": "run.seconds > 60", "verdict": "halt"},
    ],
    "redact": [{"find": ["email"], "in": ["tool_args"]}],
}
OLDER = "0123456789ab" + "0" * 52
only_once = pytest.mark.only_on("sqlite", "it is decided above the store")


def kept(name, activity_id=None, args=None, run_id="run", digest=OLDER, **metadata):
    return tool_start(name, args, run_id, activity_id or name, metadata={"local_policy": digest, **metadata})


def once_shared(serving):
    """A server that shares its policy, and had the `OLDER` one before."""
    served = serving(POLICY, share_policy=True)
    with served.store.write() as tx:
        policies.keep(tx, OLDER, "version: 1")
    return served


def completion(name):
    return event("ActivityCompleted", activity_id=name, activity_type=name, activity_output="done")


def output_of(*words, store):
    outcome = command(*words, "--store", store)
    assert not outcome.status, outcome.out + outcome.err
    return outcome.out


def test_a_local_start_is_a_fact_that_counts_once_and_is_flagged_if_the_server_disagrees(serving, store_address):
    served = once_shared(serving)
    for name in ("look", "wipe", "refund", "pay", "pay"):
        assert served.evaluate(kept(name)).json()["verdict"] == "allow"
    served.evaluate(kept("pay", clipped="it was resent without its content"))
    assert served.evaluate(tool_start("pay")).json()["verdict"] == "block"
    assert served.get("/api/v1/approvals").json() == []
    assert [who for _, who in deciders(served)] == ["agent", "disputed", "disputed", "agent", "server"]
    assert served.get("/api/v1/runs/run").json()["run"]["tool_calls"] == 4

    shown = output_of("runs", "show", "run", store=store_address)
    served.post("/sign-in", None, data={"key": served.key["viewer"]})
    page = served.get("/runs/timeline", None, params={"id": "run"}).text
    for text in (shown, page, output_of("audit", "export", "--format", "csv", store=store_address)):
        assert text.count("The agent decided this locally, under policy 0123456789ab.") == 4
        assert text.count("The server would not have given this verdict.") == 2
    assert "on the server: block [no-wipe]" in shown and "On the server" in page
    metrics = served.get("/metrics").text
    for outcome in ("agreed", "disputed"):
        assert f'openbox_local_verdicts_total{{identity="agent",outcome="{outcome}"}} 2.0' in metrics
    output_of("audit", "verify", store=store_address)


@only_once
def test_a_grant_a_wait_in_the_outbox_and_a_missing_mask_are_told_apart(serving, jump):
    served = once_shared(serving)
    digest = served.post(SHARED_POLICY_PATH, "agent").json()["digest"]
    Approvals(served.store).grant(by="li", rule="ask", duration=600)
    served.evaluate(kept("refund"))
    served.evaluate(kept("masked", args={"to": "a@example.com"}, digest=digest))
    served.evaluate(kept("unmasked", args={"to": "a@example.com"}))
    jump(100)
    served.evaluate(kept("late", "in time", local_seconds=1.0))
    assert served.evaluate(kept("late", local_seconds=61.0)).json()["metadata"]["disputed"]
    assert [who for _, who in deciders(served)] == ["agent", "agent", "disputed", "agent", "disputed"]
    assert served.evaluate(tool_start("look")).json()["verdict"] == "halt"
    assert served.evaluate(kept("look", digest="mine")).status_code == 400


@only_once
@pytest.mark.parametrize("is_shared", [True, False])
def test_a_verdict_that_the_agent_cannot_have_been_left_to_give_is_recorded_and_flagged(
    serving, store_address, is_shared
):
    served = serving(POLICY, share_policy=is_shared)
    served.evaluate(tool_start("asked"))
    digest, of_another_key = rows(served, "tool")[0]["body"]["policy"], "1" * 64
    with served.store.write() as tx:
        policies.keep(tx, of_another_key, policies.Layers(digest, "other", digest).text)
    Approvals(served.store).grant(by="li", rule="ask", duration=600)
    claims = dict.fromkeys(("look", "wipe", "pay", "refund"), digest) | {"unknown": OLDER, "theirs": of_another_key}
    for name, claimed in claims.items():
        served.evaluate(kept(name, digest=claimed)).raise_for_status()
    recorded = rows(served, "tool")[1:]
    assert [row["verdict"] for row in recorded] == ["allow"] * 6
    flagged = [row["name"] for row in recorded if "unfounded" in row["body"] and "disputed" in row["body"]]
    assert flagged == list(claims)[2 * is_shared :]
    assert output_of("runs", "show", "run", store=store_address).count("cannot have left") == len(flagged)
    assert served.evaluate(tool_start("pay", activity_id="again")).json()["verdict"] == "block"


@only_once
def test_the_seconds_of_a_verdict_that_the_agent_cannot_have_given_are_not_believed(serving, jump):
    served = serving(POLICY)
    served.evaluate(event("WorkflowStarted"))
    jump(100)
    served.evaluate(kept("late", local_seconds=1.0))
    assert served.evaluate(tool_start("look")).json()["verdict"] == "halt"


@only_once
def test_a_closed_run_takes_no_result_of_work_that_began_before_its_end(serving):
    def work(stage):
        span = {"span_id": "a", "hook_type": "db_query", "db_statement": "SELECT 1", "stage": stage}
        return tool_start("look", hook_trigger=True, spans=[span])

    served = serving(POLICY)
    for sent in (tool_start("look"), work("started"), event("WorkflowCompleted")):
        served.evaluate(sent).raise_for_status()
    closed = rows(served, "operation_result")
    assert served.evaluate(work("completed")).json()["verdict"] == "halt"
    assert rows(served, "operation_result") == closed


@only_once
def test_a_local_start_is_recorded_though_the_server_once_refused_its_id(serving):
    served = once_shared(serving)
    served.evaluate(tool_start("wipe", activity_id="wipe"))
    served.evaluate(kept("wipe"))
    assert deciders(served) == [("wipe", "server"), ("wipe", "disputed")]


@only_once
def test_a_local_start_that_comes_without_its_content_is_not_taken_as_agreed(serving):
    served = once_shared(serving)
    served.evaluate(kept("wipe", clipped="it could not be recorded whole"))
    assert deciders(served) == [("wipe", "disputed")]


@only_once
def test_a_start_in_a_stopped_run_is_recorded_and_its_agent_hears_of_the_stop(serving):
    served = serving(share_policy=True)
    with local_agent(served) as agent, pytest.raises(Exception, match="Stopped by"), agent.run_scope() as run:
        agent._kernel.outbox.reach(run.delivery.first).result()
        served.post(f"/api/v1/runs/{run.run_id}/stop").raise_for_status()
        with agent.activity("first"):
            until(lambda: run.delivery._local._family.is_left_to_server)
            assert use(agent, "second") == "halt None"
    assert deciders(served) == [("first", "disputed"), ("second", "server")]


@pytest.mark.parametrize("closer", ["its agent", "a sweep"])
def test_starts_that_come_after_their_run_was_closed_are_recorded_counted_and_closed(serving, store_address, closer):
    served = serving(POLICY)
    served.evaluate(event("WorkflowStarted"))
    served.evaluate(kept("before"))
    assert close_abandoned(served.store, lease_seconds=0) == 1
    for sent in (kept("pay"), completion("pay"), kept("open"), completion("before"), tool_start("asked")) * 2:
        verdict = served.evaluate(sent).json()["verdict"]
        assert verdict == "halt" or "local_policy" in sent["metadata"]
    assert served.get("/api/v1/approvals").json() == []
    close_abandoned(served.store)
    assert [row["outcome"] for row in rows(served, "tool")] == ["outcome unknown", "completed", None]
    if closer == "a sweep":
        assert close_abandoned(served.store, lease_seconds=0) == 0
    else:
        served.evaluate(event("WorkflowCompleted"))
    served.evaluate(completion("open"))

    assert [(row["name"], row["outcome"]) for row in rows(served, "tool_result")] == [
        ("before", "outcome unknown"),
        ("pay", "completed"),
        ("open", "outcome unknown"),
    ]
    assert len(rows(served, "run_ended")) == 1
    assert served.evaluate(tool_start("pay", run_id="next")).json()["verdict"] == "block"
    run = served.get("/api/v1/runs/run").json()["run"]
    assert (run["status"], run["tool_calls"]) == ("abandoned", 3)
    output_of("audit", "verify", store=store_address)
    assert "after its run had been closed" in output_of("runs", "show", "run", store=store_address)
    served.post("/sign-in", None, data={"key": served.key["auditor"]})
    assert "after its run had been closed" in served.get("/runs/timeline", None, params={"id": "run"}).text
    fed = served.get("/api/v1/records", "auditor").json()["records"]
    assert [row["name"] for row in fed if row["kind"] == "tool" and row["run_id"] == "run"] == ["before", "pay", "open"]
    with open("feed.jsonl", "w") as file:
        file.write(output_of("audit", "export", store=store_address))
    assert not command("audit", "verify", "--file", "feed.jsonl").status
    assert json.loads(served.post(SHARED_POLICY_PATH, "agent").text)["code"] == "not_shared"


def test_an_agent_is_told_which_of_its_runs_are_stopped_or_closed(serving):
    served = serving(share_policy=True)
    for run_id in ("going", "stopped", "ended"):
        served.evaluate(event("WorkflowStarted", run_id))
    served.post("/api/v1/runs/stopped/stop").raise_for_status()
    served.evaluate(event("WorkflowCompleted", "ended"))
    asked = {"run_ids": ["going", "stopped", *map(str, range(600)), "ended"]}
    assert served.post(SHARED_POLICY_PATH, "agent", json=asked).json()["stopped"] == ["stopped", "ended"]
