"""Every adapter against the one suite. Each module in harnesses/ drives one runtime."""

import asyncio
import contextlib
import functools
import importlib
import json
from pathlib import Path

import pytest

from openbox_governance import Governance
from openbox_governance.approvals import Approvals, EditRefused
from openbox_governance.testing import call
from openbox_governance.testing.conformance import CHAT_CHECKS, CHECKS, Scenario, check
from openbox_governance.testing.conformance.suite import Trial, check_in
from tests import needs
from tests.local.deciding import await_policy, deciders
from tests.waiting import pending

RUNTIMES = sorted(path.stem for path in Path(__file__).with_name("harnesses").glob("*.py"))
THROUGH_THE_SERVER = [
    *((name, "local") for name in CHAT_CHECKS),
    *((name, "server") for name in CHECKS | CHAT_CHECKS if "pause" in name),
    ("restored_reply", "local"),
]

DECIDING_LOCALLY = [
    *(("agent_rt", name) for name in CHECKS | CHAT_CHECKS),
    *((runtime, "restored_arguments") for runtime in RUNTIMES if runtime != "agent_rt"),
]


def harness_of(runtime):
    try:
        return importlib.import_module(f"tests.runtimes.harnesses.{runtime}").Harness()
    except ModuleNotFoundError:
        needs.missing("Python packages")


@pytest.mark.parametrize("name", CHECKS | CHAT_CHECKS)
@pytest.mark.parametrize("runtime", RUNTIMES)
async def test_the_adapter_keeps_the_promise_or_says_why_it_cannot(runtime, name):
    harness = harness_of(runtime)
    if name not in harness.cannot:
        await check(harness, name)
        return
    # An excuse that is no longer needed would keep a false cell in the guide's table.
    with pytest.raises(Exception):  # noqa: B017
        await check(harness, name)


@pytest.mark.only_on("sqlite", "what is checked here is what crosses the wire")
@pytest.mark.parametrize(("name", "checkpoints"), THROUGH_THE_SERVER)
@pytest.mark.parametrize("runtime", [runtime for runtime in RUNTIMES if runtime != "mcp"])
async def test_chats_and_pauses_work_through_the_server(runtime, name, checkpoints, serving):
    harness, servers = harness_of(runtime), {}

    def server(policy):
        if repr(policy) not in servers:
            servers[repr(policy)] = serving(policy, address=f"server-{len(servers)}/governance.db")
        return servers[repr(policy)]

    class Served(Trial):
        def governance(self, policy, **options):
            return super().governance(**server(policy).options, checkpoints=checkpoints, **options)

        def approvals(self, policy):
            return Approvals(server(policy).store)

    with pytest.raises(Exception) if name in harness.cannot else contextlib.nullcontext():
        await check_in(Served, harness, name)


@pytest.mark.only_on("sqlite", "an agent decides alike whatever the server keeps its record in")
@pytest.mark.parametrize(("runtime", "name"), DECIDING_LOCALLY)
async def test_the_promises_hold_for_an_agent_that_decides_locally(runtime, name, serving):
    """A check that scripts its verdicts keeps the fake server, which shares no policy and so is asked."""
    harness, servers = harness_of(runtime), {}

    def server(policy):
        if repr(policy) not in servers:
            given = policy.read_text() if isinstance(policy, Path) else policy
            servers[repr(policy)] = serving(given, address=f"server-{len(servers)}/governance.db", share_policy=True)
        return servers[repr(policy)]

    class Local(Trial):
        def governance(self, policy=None, **options):
            if policy is None:
                return super().governance(decide="local", **options)
            governance = super().governance(**server(policy).options, decide="local", **options)
            await_policy(governance)
            return governance

        def approvals(self, policy):
            return Approvals(server(policy).store)

    with pytest.raises(Exception) if name in harness.cannot else contextlib.nullcontext():
        await check_in(Local, harness, name)
    for served in servers.values():
        who = {who for _, who in deciders(served, "prompt", "model", "tool", "reply", "tool_result")}
        # Only the server holds the values of reversible masks, so under them it decides everything.
        assert ("agent" in who) != name.startswith("restored") and "disputed" not in who


@pytest.mark.parametrize("runtime", [runtime for runtime in RUNTIMES if runtime != "mcp"])
async def test_an_edit_of_the_wrong_type_is_refused_and_the_request_keeps_waiting(runtime):
    harness, ran = harness_of(runtime), Scenario([call("pay", amount=500), "Paid."], {"pay": None})
    policy = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}
    async with Governance(policy=policy) as governance:
        running = asyncio.ensure_future(harness.run(governance, ran))
        (request,) = await pending(governance)
        with pytest.raises(EditRefused, match="amount"):
            governance.approvals.approve(request.id, by="li", args=request.args | {"amount": ["all"]})
        governance.approvals.approve(request.id, by="li")
        await running
    assert ran.calls == [("pay", {"amount": 500})]


@pytest.mark.only_on("sqlite", "what is checked here is what crosses the wire")
async def test_the_mcp_proxy_restores_values_through_the_server(serving):
    server = functools.cache(lambda policy: serving(json.loads(policy)))

    class Served(Trial):
        def governance(self, policy, **options):
            return super().governance(**server(json.dumps(policy)).options, **options)

        def approvals(self, policy):
            return Approvals(server(json.dumps(policy)).store)

    await check_in(Served, harness_of("mcp"), "restored_arguments")
