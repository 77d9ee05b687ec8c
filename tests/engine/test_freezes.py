"""A freeze stops what it names at the next gate, whatever else says yes."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from openbox_core.errors import OpenBoxConfigError
from typer.testing import CliRunner

from openbox_governance import Governance, GovernanceBlockedError, GovernanceHaltError, OpenBoxAgentRTGovernance
from openbox_governance.approvals import Approvals, CannotResume
from openbox_governance.audit import Filter, export_rows, list_runs, search, verify
from openbox_governance.authoring.replay import replay
from openbox_governance.cli.app import app
from openbox_governance.engine import LivePolicy, freezing
from openbox_governance.engine.evaluation import Evaluation
from openbox_governance.freezes import Freezes
from openbox_governance.policy import load_policy
from openbox_governance.store import freezes as stored
from openbox_governance.store import open_store
from openbox_governance.store.database import Unavailable
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user
from tests.serving import WireEngine, event, tool_start, until

POLICY = {"rules": [{"id": "ask", "tool": "refund", "verdict": "require_approval"}]}
WHY = {"by": "maria", "reason": "Incident 7."}
one_store = pytest.mark.only_on("sqlite", "it is about what comes before or after the store")
on_postgresql = pytest.mark.only_on("postgresql", "only there do two writers overlap")


class Team:
    """An engine, as the server uses it, and the desks of the people around it."""

    def __init__(self, store, policy=POLICY):
        self.store, self.engine = store, WireEngine(LivePolicy(policy), store)
        self.freezes, self.approvals = Freezes(store), Approvals(store)
        self.ids = map("call-{}".format, itertools.count())

    def send(self, sent, key="bot"):
        return self.engine.evaluate(sent, f"key {key}")

    def call(self, tool, run="run", key="bot", call_id=None, **metadata):
        return self.send(tool_start(tool, {}, run, call_id or next(self.ids), metadata=metadata), key)["verdict"]

    def poll(self, call_id, run="run"):
        return self.engine.poll(run, call_id, "key bot")["action"]


@pytest.fixture
def team(store):
    """Each test also proves that the record verifies, and that a replay takes no freeze for a change of policy."""
    made = Team(store)
    yield made
    assert verify(store).ok
    assert [each.record for each in replay(load_policy(POLICY), store, Filter()) if each.differs] == []


@pytest.fixture
def command(store_address):
    return lambda *words: CliRunner().invoke(app, [*words, "--store", store_address])


def completion(tool, call_id, run="run"):
    return event("ActivityCompleted", run, activity_id=call_id, activity_type=tool, activity_output="ok")


def test_a_frozen_agent_is_halted_with_its_sub_agents_and_requests_and_a_lift_revives_none(team):
    assert [team.call("read", call_id="going"), team.call("read", "other", "second")] == ["allow", "allow"]
    assert team.call("refund", "child", call_id="asked", parent_run_id="run") == "require_approval"
    team.call("read", "idle")
    added = team.freezes.add(agent="BOT", **WHY)
    assert (added.halted_runs, added.warnings, team.approvals.pending()) == (3, (), [])
    refusal = team.send(tool_start("read", run_id="new"))
    assert (refusal["policy_id"], refusal["reason"]) == (f"freeze:{added.id}", "Frozen by maria: Incident 7.")
    assert [refusal["verdict"], team.call("read"), team.poll("asked", "child")] == ["halt"] * 3
    assert team.call("read", "other", "second") == "allow"
    team.send(completion("read", "going"))
    (going,) = [row for row in export_rows(team.store, Filter(kinds=("tool",))) if row["outcome"]]
    assert (going["verdict"], going["output"]) == ("allow", "ok")
    team.freezes.lift(added.id, by="omar")
    assert [team.call("read", run) for run in ("run", "child", "idle", "new", "later")] == [*["halt"] * 4, "allow"]
    rows = export_rows(team.store, Filter(kinds=("freeze",)))
    assert [(row["verdict"], row["input"]["by"], row["input"]["agent"]) for row in rows] == [
        ("frozen", "maria", "BOT"),
        ("lifted", "omar", "BOT"),
    ]


def test_a_frozen_tool_is_blocked_with_the_work_and_the_sub_agents_inside_it(team):
    span = {"hook_type": "http_request", "stage": "started", "span_id": "1", "http_url": "https://bank.example"}
    work = tool_start("Pay_out", activity_id="going", hook_trigger=True, spans=[span])
    inside = {"parent_run_id": "run", "parent_activity_id": "going"}
    assert [team.call("Pay_out", call_id="going"), team.call("read", "child", **inside)] == ["allow", "allow"]
    added = team.freezes.add(tool="pay*", agent="bot", **WHY)
    assert [team.call("Pay_out"), team.send(work)["verdict"]] == ["block", "block"]
    assert team.call("Pay_out", call_id="going") == "block"  # a retry, whose first answer was lost
    assert [team.call("read", "child"), team.call("read", "new-child", **inside)] == ["block", "block"]
    assert team.call("read", "grandchild", parent_run_id="child") == "block"
    assert [team.call("read"), team.call("Pay_out", "other", "second")] == ["allow", "allow"]
    assert team.send(completion("Pay_out", "going"))["verdict"] == "allow"
    team.freezes.lift(f"freeze:{added.id}", by="maria")
    assert [team.call("Pay_out"), team.call("read", "child")] == ["allow", "allow"]


@one_store
@pytest.mark.parametrize("opener", ["pay[eu]", "ask ann@example.com"], ids=["like a glob", "masked in the record"])
def test_a_tool_with_an_odd_name_is_frozen_with_its_sub_agent(store, opener):
    team = Team(store, {"redact": [{"find": ["email"], "in": ["record"]}]})
    inside = {"parent_run_id": "run", "parent_activity_id": "going"}
    assert [team.call(opener, call_id="going"), team.call("read", "child", **inside)] == ["allow", "allow"]
    team.freezes.add(tool=opener, **WHY)
    assert [team.call(opener), team.call("read", "child"), team.call("read")] == ["block", "block", "allow"]


@one_store
def test_a_tool_that_is_frozen_for_an_agent_is_frozen_for_its_sub_agent_of_another_name(store_address):
    with (
        Governance(policy=POLICY, store=store_address, agent_name="lead") as lead,
        Governance(policy=POLICY, store=store_address, agent_name="aide") as aide,
    ):
        lead.freezes.add(agent="lead", tool="pay", **WHY)
        with aide.activity("pay"):
            pass
        with pytest.raises(GovernanceBlockedError, match="Frozen"), lead.run_scope(), aide.run_scope():
            aide.activity("pay").__enter__()


def test_a_freeze_beats_an_approval_whenever_it_was_given_and_a_grant(team):
    for call_id in ("used", "before", "during", "after"):
        assert team.call("refund", call_id=call_id) == "require_approval"
    used, before, during, after = (request.id for request in team.approvals.pending())
    for request_id in (used, before):
        team.approvals.approve(request_id, by="li")
    assert team.poll("used") == "allow"
    team.approvals.grant(rule="ask", duration=60, by="li")
    added = team.freezes.add(tool="refund", **WHY)
    team.approvals.approve(during, by="li")
    assert [team.call("refund"), *map(team.poll, ("used", "before", "during"))] == ["block"] * 4
    team.freezes.lift(added.id, by="maria")
    team.approvals.approve(after, by="li")
    assert [team.poll("before"), team.poll("after"), team.call("refund")] == ["block", "allow", "allow"]


@one_store
@pytest.mark.parametrize(("mode", "verdict"), [("shadow", "block"), ("enforce", "halt")])
def test_shadow_mode_does_not_soften_a_freeze_and_a_freeze_does_not_soften_a_halt(store, mode, verdict):
    team = Team(store, {"mode": mode, "rules": [{"id": "never", "tool": "pay", "verdict": "halt"}]})
    team.freezes.add(tool="pay", **WHY)
    assert team.call("pay") == verdict


@pytest.mark.parametrize("value", [42, "42"])
def test_a_context_matches_as_a_number_or_as_text_and_follows_the_call(team, value):
    team.call("read", "open", context={"customer": 42, "region": "eu"})
    blocking = team.freezes.add(tool="pay", context={"customer": value}, **WHY)
    customers = (42, "42", 43)
    assert [team.call("pay", context={"customer": each}) for each in customers] == ["block", "block", "allow"]
    assert team.call("pay", "child", parent_run_id="open") == "block"
    team.freezes.lift(blocking.id, by="maria")
    assert team.freezes.add(context={"customer": value, "region": "eu"}, **WHY).halted_runs == 2
    regions = ("us", "eu")
    assert [team.call("read", context={"customer": "42", "region": each}) for each in regions] == ["allow", "halt"]


@pytest.mark.parametrize(
    ("selector", "lifted", "error"),
    [
        ({"tool": "refund"}, False, GovernanceBlockedError),
        ({"tool": "refund"}, True, None),
        ({"all": True}, True, CannotResume),
    ],
)
async def test_an_approved_paused_run_goes_on_only_once_a_freeze_on_its_tool_is_lifted(
    team, store_address, selector, lifted, error
):
    tools = Tools("refund")
    async with OpenBoxAgentRTGovernance(policy=POLICY, store=store_address, on_approval="pause") as governance:
        loop = governance.govern_loop(loop_of([call("refund"), "done"], tools))
        paused = await loop.run(AGENT, user())
        governance.approvals.approve(*paused.approval_ids, by="li")
        added = governance.freezes.add(**selector, **WHY)
        if lifted:
            governance.freezes.lift(added.id, by="maria")
        if error:
            with pytest.raises(error):
                await loop.resume(AGENT, paused.run_id)
        else:
            await loop.resume(AGENT, paused.run_id)
    assert len(tools.calls) == (error is None)


def test_a_waiting_agent_and_a_new_one_are_halted_embedded_and_served(judged_by, store):
    ran = []
    with Governance(**judged_by(POLICY), agent_name="agent") as governance, ThreadPoolExecutor() as threads:
        refund, read = (governance.tool(lambda: ran.append(1), name=name) for name in ("refund", "read"))
        waiting = threads.submit(refund)
        until(Approvals(store).pending)
        Freezes(store).add(agent="agent", **WHY)
        for attempt in (waiting.result, read):
            with pytest.raises(GovernanceHaltError, match="Frozen by maria: Incident 7"):
                attempt()
    assert ran == [] and verify(store).ok
    assert all(run.ended_at for run in list_runs(store, Filter()))


def test_a_frozen_tool_is_hidden_from_the_model_unless_it_might_run(store_address):
    with Governance(policy=POLICY, store=store_address, agent_name="bot", hide_refused_tools=True) as governance:
        for tool, more in (("a", {}), ("b", {"agent": "Bot"}), ("c", {"agent": "other"}), ("d", {"context": {"x": 1}})):
            governance.freezes.add(tool=tool, **more, **WHY)
        assert governance.offered_tools("abcde") == ["c", "d", "e"]
        governance.freezes.lift(governance.freezes.list()[0].id, by="maria")
        assert governance.offered_tools("abcde") == ["a", "c", "d", "e"]


@one_store
def test_the_command_refuses_what_would_freeze_too_much_or_too_little(team, command):
    for words in (
        ["--reason", "x"],
        ["--agent", "", "--tool", "pay", "--reason", "x"],
        ["--agent", "bot"],
        ["--all", "--agent", "bot", "--reason", "x"],
        ["--agent", "a", "--agent", "b", "--reason", "x"],
        ["--tool", "pay,refund", "--reason", "x"],
    ):
        assert command("freeze", "add", *words).exit_code == 2, words
    assert command("freeze", "list").stdout == "No freeze is in force.\n"
    assert command("freeze", "lift", "nothing").exit_code == 1
    assert "  everything  " in command("freeze", "add", "--all").stdout
    assert team.call("read") == "halt"


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ("--agent treasurey", 'Did you mean "treasury"?'),
        ("--agent Support", 'have the identity "treasury".'),
        ("--tool pya", 'Did you mean "pay"?'),
        ("--context customer=ADA", 'that value of "customer"'),
        ("--agent Treasury --tool P* --context customer=ada", None),
    ],
)
def test_a_selector_that_matches_nothing_known_is_pointed_out(team, command, words, warning):
    team.call("pay", key="treasury", context={"customer": "ada"})
    said = command("freeze", "add", *words.split(), "--reason", "x")
    assert said.exit_code == 0 and len(team.freezes.list()) == 1
    assert warning in said.stderr if warning else "Warning" not in said.stderr


@one_store
def test_the_same_freeze_twice_is_one_and_a_lift_names_those_that_remain(team, command):
    first = team.freezes.add(agent="bot", context={"a": 1, "b": 2}, **WHY)
    words = ("freeze", "add", "--agent", "Bot", "--context", "b=2", "--context", "a=1", "--reason", "Again.", "--json")
    again = json.loads(command(*words).stdout)
    assert (again["id"], again["is_new"], again["reason"]) == (first.id, False, "Incident 7.")
    other = team.freezes.add(tool="pay", **WHY)
    assert other.id in command("freeze", "lift", first.id).stderr
    assert [each["id"] for each in json.loads(command("freeze", "list", "--json").stdout)] == [other.id]


@one_store
def test_a_freeze_that_was_cut_short_is_in_force_and_says_so(team, monkeypatch):
    def fail(*_):
        raise Unavailable("The store is down.")

    team.call("read")
    monkeypatch.setattr(freezing, "take_hold", fail)
    with pytest.raises(Unavailable, match=r"is in force, .* Add it again"):
        team.freezes.add(all=True, by="maria")
    assert team.call("read") == "halt"


@one_store
def test_an_erasure_lifts_no_freeze_and_leaves_nothing_of_a_lifted_one(store, store_address, command):
    team, value = Team(store, {"redact": [{"find": ["email"], "in": ["record"]}]}), "customer=ada-lovelace"
    team.call("read")
    added = team.freezes.add(context={"customer": "ada-lovelace"}, by="maria", reason="ada-lovelace, a@example.com")
    assert added.reason == "ada-lovelace, <EMAIL_ADDRESS>"
    said = command("audit", "erase", "--context", value)
    assert (said.exit_code, added.id in said.stdout, len(team.freezes.list())) == (1, True, 1)
    team.freezes.lift(added.id, by="maria")
    assert command("audit", "erase", "--context", value).exit_code == 0
    assert [record.body for record in search(store, Filter(kinds=("freeze",)))] == [{}, {}]
    assert verify(store).ok
    assert not any(b"lovelace" in file.read_bytes() for file in Path(store_address).parent.iterdir())


def test_a_freeze_over_http_binds_another_replica(serving):
    one, other = serving(POLICY), serving(POLICY)
    sent = tool_start("pay", metadata={"context": {"customer": 42}})
    for body in ({}, {"reason": "x"}, {"agents": "agent", "tool": "pay", "reason": "x"}, {"all": "yes"}):
        assert one.post("/api/v1/freezes", json=body).status_code == 400
    added = one.post("/api/v1/freezes", json={"tool": "pay", "context": {"customer": 42}, "reason": "x"}).json()
    assert (added["by"], other.evaluate(sent).json()["verdict"]) == ("approver", "block")
    listed = [other.get("/api/v1/freezes", role).json()[0]["context"] for role in ("approver", "auditor")]
    assert listed == [{"customer": 42}, {"customer": None}]
    assert [other.post(f"/api/v1/freezes/{added['id']}/lift").status_code for _ in range(2)] == [200, 404]
    assert one.evaluate(sent | {"activity_id": "next"}).json()["verdict"] == "allow"
    with Governance(**one.options) as governance, pytest.raises(OpenBoxConfigError, match="approver's key"):
        governance.freezes.list()


@one_store
def test_a_gate_asks_for_freezes_only_when_there_are_some(team, monkeypatch):
    team.call("read")
    asked, in_force = [], stored.in_force
    monkeypatch.setattr(stored, "in_force", lambda tx: asked.append(1) or in_force(tx))
    assert (team.call("read"), asked) == ("allow", [])


@on_postgresql
@pytest.mark.parametrize("selector", [{"tool": "pay"}, {"agent": "bot"}])
def test_adding_waits_for_a_gate_that_missed_the_freeze(team, monkeypatch, selector):
    reached, go_on, record = threading.Event(), threading.Event(), Evaluation.record

    def slowly(*arguments):
        reached.set()
        go_on.wait(30)
        record(*arguments)

    with monkeypatch.context() as patch, ThreadPoolExecutor() as threads:
        patch.setattr(Evaluation, "record", slowly)
        gate = threads.submit(team.call, "pay", "racing")
        reached.wait(30)
        adding = threads.submit(team.freezes.add, **selector, **WHY)
        until(team.freezes.list)
        returned_early = bool(wait([adding], 0.3).done)
        go_on.set()
    assert (returned_early, gate.result(), adding.result().halted_runs) == (False, "allow", int("agent" in selector))


@on_postgresql
def test_no_call_is_allowed_once_adding_has_returned(store, store_address):
    stop, counts = threading.Event(), [0, 0, 0]

    def hammer(number):
        with open_store(store_address) as replica:
            team = Team(replica)
            while not stop.is_set():
                team.call("pay", f"run-{number}-{counts[number] // 3}")
                counts[number] += 1

    def await_calls():
        before = list(counts)
        until(lambda: all(now > then + 1 for now, then in zip(counts, before, strict=True)))

    def allowed():
        return sum(1 for _ in search(store, Filter(verdicts=("allow",))))

    freezes, seen = Freezes(store), []
    with ThreadPoolExecutor() as threads:
        hammers = [threads.submit(hammer, number) for number in range(3)]
        try:
            for selector in [{"tool": "pay"}, {"agent": "bot"}]:
                await_calls()
                added = freezes.add(**selector, **WHY)
                at_return = allowed()
                await_calls()
                seen.append((at_return, allowed()))
                freezes.lift(added.id, by="maria")
        finally:
            stop.set()
    assert [each.result() for each in hammers] == [None] * 3
    assert all(at_return == later for at_return, later in seen) and seen[0] < seen[-1]
    assert verify(store).ok
