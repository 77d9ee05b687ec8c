"""`identity` says who sent an event, whatever the event says."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from openbox_governance import Governance, GovernanceBlockedError, OpenBoxAgentRTGovernance
from openbox_governance.audit import Filter, export_rows, list_runs, verify
from openbox_governance.cli.app import app
from openbox_governance.store import open_store
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user
from tests.serving import event, tool_start

RULE = {"id": "treasury-only", "tool": "pay", "when": 'identity != "treasury"', "verdict": "block"}
POLICY = {"version": 1, "rules": [RULE, {"id": "ask", "tool": "refund", "verdict": "require_approval"}]}
OLD_COLUMNS = (
    "id,at,run_id,agent,kind,name,verdict,rule_id,reason,shadow,context,input,output,outcome,approval,approver,"
    "approver_reason,decided_at,policy,erased_by,hash,caveats"
)
one_store = pytest.mark.only_on("sqlite", "it is about what comes before the store")


def command(*words):
    return CliRunner().invoke(app, list(words))


def write_policy(policy):
    Path("openbox.yaml").write_text(yaml.safe_dump({"version": 1} | policy))


@pytest.fixture
def two_keys(serving):
    """Both keys call themselves treasury, in every place that an event has."""
    served = serving(POLICY)
    claims = {"workflow_type": "treasury", "identity": "treasury", "metadata": {"identity": "treasury"}}
    served.verdicts = {}
    for name in ("treasury", "marketing"):
        key = served.key[name] = served.new_key(name, "agent")
        for tool in ("pay", "read", "refund"):
            served.verdicts[name, tool] = served.evaluate(tool_start(tool, {}, name, tool, **claims), key).json()
    return served


def test_a_client_cannot_choose_its_identity_and_every_listing_shows_it(two_keys, store_address):
    served, store = two_keys, ("--store", store_address)
    assert [served.verdicts[name, "pay"]["verdict"] for name in ("treasury", "marketing")] == ["allow", "block"]
    assert [each["identity"] for each in served.get("/api/v1/approvals").json()] == ["treasury", "marketing"]
    assert "Identity: marketing" in command("approvals", "list", *store).stdout
    (listed,) = served.get("/api/v1/runs?identity=marketing").json()["runs"]
    assert (listed["agent"], listed["identity"]) == ("treasury", "marketing")
    assert json.loads(command("runs", "list", "--identity", "marketing", "--json", *store).stdout) == [listed]
    assert command("runs", "list", "--identity", "marketing", *store).stdout.split()[-1] == "marketing"
    assert "treasury, identity marketing," in command("runs", "show", "marketing", *store).stdout
    served.post("/sign-in", None, data={"key": served.key["auditor"]})
    for page in ("/", "/runs?identity=marketing", "/runs/timeline?id=marketing"):
        assert "<bdi>marketing</bdi>" in served.get(page, None).text
    assert "<bdi>marketing</bdi>" not in served.get("/runs?identity=treasury", None).text


def test_an_export_has_the_identity_behind_its_old_columns(two_keys, store_address):
    two_keys.post("/api/v1/runs/marketing/stop")  # records that no agent sent
    text = command("audit", "export", "--format", "csv", "--identity", "marketing", "--store", store_address).stdout
    assert text.startswith(f"\ufeff{OLD_COLUMNS},identity")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert {(row["run_id"], row["identity"]) for row in rows} == {("marketing", "marketing")}
    assert {row["kind"] for row in rows} == {"tool", "note", "approval"}


@pytest.mark.parametrize("change", ["identity = 'treasury'", "identity = 'treasury', owner = 'key treasury'"])
def test_verify_finds_a_run_that_is_listed_under_another_identity(two_keys, change):
    assert verify(two_keys.store).ok
    with two_keys.store.write() as tx:
        tx.execute(f"UPDATE runs SET {change} WHERE run_id = 'marketing'")
    assert verify(two_keys.store).problem == "Run marketing is listed with another identity than its records show."


@one_store
def test_replay_and_learn_see_the_identity(two_keys, store_address):
    def replayed(*more):
        found = json.loads(command("policy", "replay", "--json", "--store", store_address, *more).stdout)
        return [(each["run_id"], each["name"], each["verdict"]) for each in found["calls"]]

    write_policy(POLICY)
    assert replayed() == []
    write_policy({"rules": [RULE | {"when": 'identity != "marketing"'}, POLICY["rules"][1]]})
    assert replayed() == [("treasury", "pay", "block"), ("marketing", "pay", "allow")]
    assert replayed("--identity", "marketing") == [("marketing", "pay", "allow")]

    def learned(*more):
        rules = json.loads(command("policy", "learn", "--json", "--store", store_address, *more).stdout)["rules"]
        return {rule["tool"]: rule.get("when") for rule in rules if rule["verdict"] == "allow"}

    assert learned() == {"pay": 'identity == "treasury"', "read": None}
    assert learned("--identity", "marketing") == {"read": None}


@one_store
@pytest.mark.parametrize(("option", "expected"), [("marketing", "marketing"), (None, "top")])
def test_neither_a_sub_agent_nor_the_context_changes_an_embedded_identity(store, store_address, option, expected):
    with (
        Governance(policy=POLICY, store=store_address, agent_name=option) as governance,
        governance.context(agent_name="treasury" if option else "top"),
        pytest.raises(GovernanceBlockedError, match="treasury-only"),
        governance.run_scope(),
        governance.context(agent_name="treasury", identity="treasury"),
        governance.run_scope(agent_name="treasury"),
    ):
        governance.tool(lambda: None, name="pay")()
    assert [run.identity for run in list_runs(store, Filter())] == [expected, expected]
    assert verify(store).ok


@one_store
async def test_whoever_resumes_a_run_does_not_change_its_identity(store_address):
    tools = Tools("refund", "pay")
    loop = loop_of([call("refund"), call("pay"), "done"], tools)
    options = {"policy": POLICY, "store": store_address, "on_approval": "pause"}
    async with OpenBoxAgentRTGovernance(agent_name="marketing", **options) as first:
        paused = await first.govern_loop(loop).run(AGENT, user())
        assert first.approvals.pending()[0].identity == "marketing"
        first.approvals.approve(*paused.approval_ids, by="maria")
    assert "(identity marketing)" in command("approvals", "resumable", "--store", store_address).stdout
    async with OpenBoxAgentRTGovernance(agent_name="treasury", **options) as second:
        with pytest.raises(GovernanceBlockedError, match="treasury-only"):
            await second.govern_loop(loop).resume(AGENT, paused.run_id)
    assert tools.calls == [("refund", {})]


def test_a_released_store_gets_each_identity_from_its_agent():
    with open_store(shutil.copyfile(Path(__file__).parents[1] / "released/format-1.db", "kept.db")) as store:
        found = list(list_runs(store, Filter()))
        assert found and [run.identity for run in found] == [run.agent for run in found]
        assert {row["identity"] for row in export_rows(store, Filter(kinds=("tool",))) if row["body"]} == {AGENT.name}
        with store.write() as tx:
            tx.execute("UPDATE runs SET identity = 'treasury'")
        assert "another identity" in verify(store).problem


def test_a_policy_test_can_name_an_identity():
    tests = [
        {"tool": "pay", "identity": "treasury", "expect": "allow"},
        {"tool": "pay", "agent": "treasury", "expect": "block"},
    ]
    write_policy(POLICY | {"tests": tests})
    assert command("policy", "test").stdout.endswith("2 passed, 0 failed.\n")


@one_store
def test_lint_and_serve_point_out_a_rule_that_trusts_the_agents_name(serve_command):
    rules = [
        RULE | {"id": "trusting", "when": 'agent != "treasury"'},
        {"id": "counting", "tool": "pay", "limit": {"per": "agent", "max": 3}, "verdict": "block"},
        RULE | {"id": "both", "when": 'identity == "treasury" && agent == "intern"'},
    ]
    write_policy({"rules": rules})
    notes, served = command("policy", "lint"), serve_command({"rules": rules})
    assert notes.exit_code == 0 and served.evaluate(event("WorkflowStarted")).status_code == 200
    for said in (notes.stdout, served.log.read_text()):
        assert [rule["id"] for rule in rules if f'"{rule["id"]}" reads "agent"' in said] == ["trusting", "counting"]
