"""`checkpoints="server"`. Each `Governance` here stands for a machine, and they have only the server in common."""

import asyncio
import contextlib
import json
import math
import time
from pathlib import Path

import httpx
import pytest
from openbox_core.errors import GovernanceAPIError, OpenBoxAuthError, OpenBoxConfigError

from openbox_governance import Governance, GovernanceBlockedError, GovernanceHaltError, server_checkpoints
from openbox_governance.approvals import Approvals, CannotResume, OutcomeUnknown
from openbox_governance.audit import Filter, erase, search, verify
from openbox_governance.protocol import checkpoints as wire
from openbox_governance.runtimes import Paused
from openbox_governance.store import paused, runs
from openbox_governance.transport.connections import Connections
from tests.audit.trail import bytes_of
from tests.serving import tool_start, until

ASK = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}
on_one_store = pytest.mark.only_on("sqlite", "what is checked here is the SDK's side")


async def turn(governance, scope, ran, amounts=(50,), state=None):
    """A runtime in miniature, which pays each amount. Returns the run's id and the requests that it waits for."""
    async with scope as run:
        for amount in amounts:
            with contextlib.suppress(Paused):
                async with governance.activity("pay", {"amount": amount}, key=f"pay {amount}") as call:
                    ran.append(call.args["amount"])
        if waits := scope.approval_ids:
            scope.pause(state or {})
    return run.run_id, waits


def lapse(store):
    """Make every claim as old as the longest lease."""
    with store.write() as tx:
        tx.execute("UPDATE paused SET claimed_at = claimed_at - ?", (round(paused.SPENT_CLAIM_SECONDS * 1e6),))


class Fleet:
    def __init__(self, served, stack):
        self.served, self.stack, self.ran = served, stack, []
        self.desk = Approvals(served.store)

    def machine(self, **options):
        defaults = self.served.options | {"on_approval": "pause", "checkpoints": "server"}
        return self.stack.enter_context(Governance(**defaults | options))

    async def pause(self, on=None, **more):
        on = on or self.machine()
        return await turn(on, on.run_scope("Pay.", can_pause=True), self.ran, **more)

    async def approved(self, on=None, **more):
        run_id, waits = await self.pause(on, **more)
        for approval_id in waits:
            self.desk.approve(approval_id, by="finance")
        return run_id

    async def resume(self, run_id, on=None, accept=lambda _: None, **more):
        on = on or self.machine()
        return (await turn(on, on.resume_scope(run_id, accept), self.ran, **more))[1]

    def resumable(self, **options):
        return [run.run_id for run in self.machine(**options).approvals.resumable()]

    def saved(self, run_id):
        with self.served.store.read() as tx:
            return paused.find(tx, run_id)

    def status(self, run_id):
        with self.served.store.read() as tx:
            return runs.find(tx, run_id).status


@pytest.fixture
def fleet(serving):
    with contextlib.ExitStack() as stack:
        yield Fleet(serving(ASK), stack)


class Network:
    """Sees each request of the SDK. `fault(request)` may name what is lost: the "request" or its "reply"."""

    def __init__(self):
        self.sent, self.fault = [], lambda _: None

    def count(self, path):
        return sum(request.url.path == path for request in self.sent)


@pytest.fixture
def network(monkeypatch):
    made, send = Network(), Connections._send

    async def unreliable(self, request, proxy):
        made.sent.append(request)
        if (lost := made.fault(request)) == "request":
            raise httpx.ConnectError("cut")
        response = await send(self, request, proxy)
        if lost == "reply":
            raise httpx.ReadError("cut")
        return response

    monkeypatch.setattr(Connections, "_send", unreliable)
    monkeypatch.setattr("openbox_governance.transport.client._backoff", lambda _: 0)
    return made


async def test_another_machine_resumes_the_run_once_and_no_file_is_made(fleet, network):
    run_id, waits = await fleet.pause(state={"note": "for my eyes only"})
    assert fleet.resumable() == []
    fleet.desk.approve(*waits, by="finance")
    (listed,) = fleet.machine().approvals.resumable()
    assert (listed.run_id, listed.identity, listed.approval_ids) == (run_id, "agent", waits)
    assert abs(listed.paused_at.timestamp() - time.time()) < 60
    seen = []
    assert await fleet.resume(run_id, accept=seen.append) == ()
    with pytest.raises(CannotResume, match="it is completed"):
        await fleet.resume(run_id)
    assert (fleet.ran, seen, fleet.saved(run_id)) == ([50], [{"note": "for my eyes only"}], None)
    assert not Path(".openbox").exists() and verify(fleet.served.store).ok
    token = next(json.loads(sent.content)["token"] for sent in network.sent if sent.url.path == wire.CLAIM_PATH)
    record = repr([each.body for each in search(fleet.served.store, Filter())])
    assert token not in record and "my eyes" not in record


async def test_a_state_is_private_to_the_keys_of_one_name(fleet, store_address):
    served, machine = fleet.served, fleet.machine(session_id="chat")
    run_id = await fleet.approved(machine, state={"note": "for my eyes only"})
    other = served.new_key("other", "agent")
    assert fleet.resumable(api_key=other) == [] == fleet.desk.resumable()
    with pytest.raises(CannotResume, match=f"has no run {run_id} for this key"):
        await fleet.resume(run_id, fleet.machine(api_key=other))
    ids = {"run_id": run_id, "token": "0" * 32, "state": "{}", "marks": {}, "step": "release"}
    for path in (wire.SAVE_PATH, wire.HOLD_PATH):
        assert served.post(path, other, json=ids).json()["code"] == "not_paused"
    assert (await fleet.pause(fleet.machine(api_key=other, session_id="chat")))[1], "its call is no duplicate"
    for role in ("approver", "auditor"):
        assert served.post(wire.CLAIM_PATH, served.new_key("agent", role), json=ids).status_code == 403
        assert "my eyes" not in served.get(f"/api/v1/runs/{run_id}", role).text
    with Governance(policy=ASK, store=store_address) as embedded, pytest.raises(CannotResume, match='="server"'):
        await fleet.resume(run_id, embedded)
    await fleet.resume(run_id, fleet.machine(api_key=served.new_key("agent", "agent")))
    assert fleet.ran == [50]


async def test_the_start_that_uses_the_approval_spends_the_state(fleet, network):
    run_id, states = await fleet.approved(), []

    def look(request):
        if request.url.path == wire.HOLD_PATH or b'"resumes"' in request.content:
            used = [each for each in search(fleet.served.store, Filter(kinds=("approval",))) if each.verdict == "used"]
            states.append((len(used), fleet.saved(run_id).spent))

    network.fault = look
    await fleet.resume(run_id)
    assert states == [(0, False), (1, True)]


@on_one_store
async def test_a_resumer_that_has_saved_the_run_again_can_start_nothing(fleet):
    run_id, _ = await fleet.pause()
    await fleet.resume(run_id)
    start = tool_start("look", run_id=run_id, metadata={"claim": fleet.saved(run_id).saved_by})
    verdict = fleet.served.evaluate(start).json()
    assert (verdict["verdict"], verdict["reason"], fleet.status(run_id)) == ("halt", wire.TAKEN_OVER, "paused")


async def test_two_resumes_in_one_process_do_not_share_a_claim(fleet):
    run_id, machine = await fleet.approved(), fleet.machine()
    results = await asyncio.gather(*(fleet.resume(run_id, machine) for _ in range(4)), return_exceptions=True)
    assert sorted(type(each).__name__ for each in results) == ["CannotResume"] * 3 + ["tuple"]
    assert fleet.ran == [50] and "taken over" not in str(results)


@pytest.mark.parametrize("step", ["approved", "sibling", "skipped", "model", "sub-agent", "pause", "end"])
@on_one_store
async def test_a_resumer_that_was_taken_over_can_do_nothing(fleet, step):
    run_id, old, new = await fleet.approved(), fleet.machine(skip_tool_types=["skipped"]), fleet.machine()
    frozen, fresh = old.resume_scope(run_id, lambda _: None), new.resume_scope(run_id, lambda _: None)
    await (await frozen.open()).delivery.catch_up()
    lapse(fleet.served.store)
    await (await fresh.open()).delivery.catch_up()
    before = len(list(search(fleet.served.store, Filter())))
    steps = {
        "approved": lambda: old.activity("pay", {"amount": 50}, key="pay 50"),
        "model": lambda: old.model_call("Pay."),
        "sub-agent": old.run_scope,
    }
    with pytest.raises(CannotResume, match="taken over"), frozen.bound():
        try:
            if step == "pause":
                frozen.pause({})
            elif step != "end":
                async with steps.get(step, lambda: old.activity(step))():
                    fleet.ran.append("the old one")
        except Exception as error:
            await frozen.close(error)
            raise
        await frozen.close()
    # A sibling that comes late must not carry on in a run of its own.
    with pytest.raises((CannotResume, GovernanceHaltError), match="taken"), frozen.bound():
        async with old.activity("late"):
            fleet.ran.append("a late sibling")
    await old.aclose()
    assert len(list(search(fleet.served.store, Filter()))) == before
    with fresh.bound():
        async with new.activity("pay", {"amount": 50}, key="pay 50"):
            fleet.ran.append("the new one")
    await fresh.close()
    assert (fleet.ran, fleet.status(run_id)) == (["the new one"], "completed")


async def test_a_claim_lapses_in_half_a_minute_and_a_spent_one_in_five(fleet, jump):
    run_id = await fleet.approved()

    def claim(token):
        return fleet.served.post(wire.CLAIM_PATH, "agent", json={"run_id": run_id, "token": token * 32}).json()

    assert claim("a") == claim("a") and claim("b")["code"] == "claimed" and fleet.resumable() == []
    jump(31)
    assert fleet.resumable() == [run_id] and claim("b")["spent"] is False
    for token, verdict in (("a", "halt"), ("b", "allow")):
        start = tool_start("look", run_id=run_id, metadata={"claim": token * 32})
        assert fleet.served.evaluate(start).json()["verdict"] == verdict
    jump(31 + 290)
    assert fleet.resumable() == [] and claim("c")["code"] == "claimed"
    jump(31 + 310)
    assert fleet.resumable() == [run_id] and claim("c")["spent"] is True


@on_one_store
async def test_a_live_resumer_renews_its_claim_until_its_run_ends(fleet, network, monkeypatch):
    monkeypatch.setattr(paused, "CLAIM_SECONDS", 0.1)
    run_id, machine = await fleet.approved(), fleet.machine()
    async with machine.resume_scope(run_id, lambda _: None):
        for _ in range(2):
            seen = fleet.saved(run_id).claimed_at
            until(lambda: fleet.saved(run_id).claimed_at > seen, 10)  # noqa: B023
    await asyncio.sleep(0.05)
    renewals = network.count(wire.HOLD_PATH)
    await asyncio.sleep(0.1)
    assert network.count(wire.HOLD_PATH) == renewals


async def test_a_run_pauses_again_and_again_though_every_reply_is_lost_once(fleet, network):
    seen = set()
    network.fault = lambda request: None if request.content in seen else (seen.add(request.content), "reply")[1]
    run_id, first = await fleet.pause(state={"n": 1})
    assert await fleet.resume(run_id, state={"n": 2}) == first
    fleet.desk.approve(*first, by="finance")
    states = []
    second = await fleet.resume(run_id, accept=states.append, amounts=(50, 60), state={"n": 3})
    assert fleet.resumable() == []
    fleet.desk.approve(*second, by="finance")
    await fleet.resume(run_id, accept=states.append, amounts=(60,))
    assert (fleet.ran, states, fleet.status(run_id)) == ([50, 60], [{"n": 2}, {"n": 3}], "completed")


async def test_a_request_that_comes_again_much_later_changes_nothing(fleet, network):
    """As from a replica that was frozen with the request in hand."""
    run_id, _ = await fleet.pause(state={"n": 1})
    waits = await fleet.resume(run_id, state={"n": 2})
    stale = list(network.sent)

    def again():
        for request in stale:
            fleet.served.ask("POST", request.url.path, content=request.content, headers=dict(request.headers))

    again()
    fleet.desk.approve(*waits, by="finance")
    machine = fleet.machine()
    async with (scope := machine.resume_scope(run_id, lambda _: None)):
        again()
        async with machine.activity("pay", {"amount": 50}, key="pay 50"):
            again()
    again()
    assert (scope.runtime_state, fleet.status(run_id), fleet.saved(run_id)) == ({"n": 2}, "completed", None)


@on_one_store
async def test_a_resume_that_fails_before_anything_ran_leaves_the_run_paused(fleet, network):
    run_id, machine = await fleet.approved(), fleet.machine()
    with pytest.raises(ZeroDivisionError):
        await fleet.resume(run_id, machine, accept=lambda _: 1 / 0)
    network.fault = lambda request: request.url.path == wire.CLAIM_PATH and "reply"
    with pytest.raises(GovernanceAPIError, match="stays paused"):
        await fleet.resume(run_id, machine)
    assert [run.run_id for run in machine.approvals.resumable()] == [run_id]
    # The server goes down once the run has been claimed.
    network.fault = lambda request: request.url.path not in (wire.CLAIM_PATH, wire.RESUMABLE_PATH) and "request"
    with pytest.raises(GovernanceAPIError, match="could not be paused"):
        await fleet.resume(run_id, machine)
    assert machine.approvals.resumable() == []
    network.fault = lambda _: None
    lapse(fleet.served.store)
    await fleet.resume(run_id, machine)
    assert (fleet.ran, fleet.status(run_id)) == ([50], "completed")


@on_one_store
async def test_fail_open_never_lets_a_resumed_call_run_without_the_server(fleet, network):
    run_id, machine = await fleet.approved(), fleet.machine(on_api_error="fail_open", session_id="chat")
    cut = []
    network.fault = lambda request: (cut.append(1) if b'"resumes"' in request.content else None, cut and "request")[1]
    with pytest.raises(GovernanceAPIError, match="not certain that this process still holds"):
        await fleet.resume(run_id, machine)
    assert fleet.ran == []
    async with machine.run_scope(can_pause=True), machine.activity("look", key="look"):
        fleet.ran.append("a new run")
    assert fleet.ran == ["a new run"]
    network.fault = lambda _: None


@pytest.mark.parametrize("lost", ["request", "reply"])
@on_one_store
async def test_a_first_pause_that_is_not_confirmed_ends_the_run_and_its_request(fleet, network, lost):
    network.fault = lambda request: request.url.path == wire.SAVE_PATH and lost
    with pytest.raises(GovernanceAPIError, match="could not be paused"):
        await fleet.pause()
    run_id = next(search(fleet.served.store, Filter())).run_id
    assert (fleet.status(run_id), fleet.saved(run_id), fleet.desk.pending()) == ("failed", None, [])


async def test_any_text_depth_or_number_in_a_state_comes_back(fleet):
    deep = []
    for _ in range(200):
        deep = [deep]
    state = {"\x00\ud800": '"\\ \u202e😀\udfff', "deep": deep, "far": math.inf, "big": 10**30, "long": "x" * 2**21}
    run_id, seen = await fleet.approved(fleet.machine(session_id="é\x00"), state=state), []
    await fleet.resume(run_id, accept=seen.append)
    assert seen == [state] and fleet.ran == [50]


@on_one_store
async def test_the_largest_state_is_kept_and_a_larger_one_is_refused_without_being_sent(fleet, network):
    quotes = (wire.MAX_STATE_BYTES - 5000) // 4
    with pytest.raises(GovernanceAPIError, match=r"cannot be paused: its state takes 9,4.*Shorten its history"):
        await fleet.pause(state={"long": '"' * (quotes + 2000)})
    assert network.count(wire.SAVE_PATH) == 0 and fleet.desk.pending() == []
    assert fleet.saved((await fleet.pause(state={"long": '"' * quotes}))[0])


async def test_resumable_takes_one_request_for_each_page(fleet, network, monkeypatch):
    machine = fleet.machine()
    ready = [await fleet.approved(machine) for _ in range(5)]
    await fleet.pause(machine)
    for size, requests in ((500, 1), (5, 1), (2, 3)):
        monkeypatch.setattr(server_checkpoints, "PAGE_SIZE", size)
        network.sent.clear()
        assert [run.run_id for run in machine.approvals.resumable()] == ready
        assert len(network.sent) == requests


async def test_cancelling_and_stopping_delete_the_state(fleet, store_address):
    machine, state = fleet.machine(session_id="chat"), {"note": "for my eyes only"}
    cancelled, _ = await fleet.pause(machine, state=state)
    with pytest.raises(GovernanceBlockedError, match=f"already waits as request .* of run {cancelled}"):
        await fleet.pause(fleet.machine(session_id="chat"))
    fleet.machine().approvals.cancel(cancelled)
    stopped = await fleet.approved(machine, state=state)
    fleet.desk.cancel(stopped)
    assert erase(fleet.served.store, Filter(context={"session_id": "chat"}), by="dpo").open_runs == ()
    for run_id in (cancelled, stopped):
        with pytest.raises(CannotResume, match="it is cancelled"):
            await fleet.resume(run_id)
        assert fleet.saved(run_id) is None
    assert fleet.ran == [] == fleet.desk.pending() == fleet.resumable()
    if fleet.served.store.is_local:
        assert b"my eyes" not in bytes_of(store_address)


@on_one_store
async def test_a_run_that_is_stopped_while_it_is_claimed_runs_nothing(fleet):
    run_id = await fleet.approved()
    with pytest.raises(GovernanceHaltError, match="Stopped by ops"):
        await fleet.resume(run_id, accept=lambda _: fleet.desk.cancel(run_id, by="ops"))
    assert (fleet.ran, fleet.saved(run_id)) == ([], None)


@on_one_store
async def test_a_freeze_beats_the_approval_of_a_resumed_run(fleet):
    run_id = await fleet.approved()
    fleet.served.post("/api/v1/freezes", json={"agent": "agent", "reason": "Under review."}).raise_for_status()
    with pytest.raises(CannotResume, match="it is cancelled"):
        await fleet.resume(run_id)
    assert (fleet.ran, fleet.saved(run_id), fleet.resumable()) == ([], None, [])


@on_one_store
async def test_a_run_that_was_closed_as_abandoned_reports_an_unknown_outcome(fleet):
    run_id = await fleet.approved()
    with fleet.served.store.write() as tx:
        runs.change(tx, runs.find(tx, run_id), status="abandoned", ended_at=1)
    with pytest.raises(OutcomeUnknown):
        await fleet.resume(run_id)


@on_one_store
async def test_a_run_is_resumed_with_the_option_that_it_paused_with(fleet):
    local = fleet.machine(checkpoints="local")
    earlier, later = await fleet.approved(local), await fleet.approved()
    with pytest.raises(CannotResume, match='checkpoints="local", resume it with that option'):
        await fleet.resume(earlier)
    with pytest.raises(CannotResume, match='checkpoints="server" is resumed with that option'):
        await fleet.resume(later, local)
    await fleet.resume(earlier, local)
    await fleet.resume(later)
    assert fleet.ran == [50, 50]


async def test_a_server_without_the_routes_is_found_out_before_a_run_starts(fake_core):
    async with Governance(**fake_core.options, on_approval="pause", checkpoints="server") as governance:
        for step in (
            governance.validate_key,
            governance.run_scope("Pay.", can_pause=True).open,
            governance.resume_scope("run", lambda _: None).open,
            lambda: asyncio.to_thread(governance.approvals.resumable),
        ):
            with pytest.raises(OpenBoxConfigError, match="needs a server that keeps paused runs"):
                await step()
    assert fake_core.events == []


@on_one_store
async def test_requests_are_signed_and_a_refused_key_is_named(fleet, network):
    identity = {"agent_did": "did:aip:12345678-1234-5678-1234-567812345678", "agent_private_key": "A" * 43 + "="}
    await fleet.resume(await fleet.approved(fleet.machine(**identity)), fleet.machine(**identity))
    assert fleet.ran == [50] and all("x-openbox-agent-signature" in each.headers for each in network.sent)
    with pytest.raises(OpenBoxAuthError, match="does not accept api_key"):
        fleet.resumable(api_key="obx_live_wrong")


@on_one_store
def test_the_routes_refuse_what_the_store_could_not_hold(serving):
    served, good = serving(), {"run_id": "run", "token": "0" * 32, "state": "{}", "marks": {}}
    served.evaluate(tool_start("look"))
    for bad in ({"run_id": "\x00"}, {"token": "short"}, {"marks": {"\ud800": []}}, {"marks": {"a": ["b" * 65]}}):
        assert served.post(wire.SAVE_PATH, "agent", content=json.dumps(good | bad)).status_code == 400, bad
    for after in ("", "x y", "1 \x00", "1 \ud800", "9" * 30 + " run"):
        assert served.post(wire.RESUMABLE_PATH, "agent", content=json.dumps({"after": after})).status_code == 400


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"policy": ASK}, 'needs "api_url"'),
        ({"api_url": "http://127.0.0.1", "api_key": "obx_test_1", "send_chain_end_event": False}, "must stay on"),
    ],
)
def test_the_option_is_refused_where_it_cannot_work(options, said):
    with pytest.raises(OpenBoxConfigError, match=said):
        Governance(**options, checkpoints="server")
