import json
import random
from pathlib import Path

import pytest
from agent_rt import ModelRequest, ToolSelectionRequirement
from openbox_core.errors import OpenBoxConfigError

from openbox_governance import Governance, GovernanceBlockedError, OpenBoxAgentRTGovernance, OpenBoxError
from openbox_governance.store import open_store, records
from openbox_governance.testing import ScriptedModel, call
from tests.agents import AGENT, Tools, definition, loop_of, user

BLOCK, HALT, ASK, ALLOW = ({"verdict": verdict} for verdict in ("block", "halt", "require_approval", "allow"))
BIG, SHADOW, REFUSE = {"when": "args.amount > 10"}, {"mode": "shadow"}, {"on_approval": "refuse"}


def policy(*rules, **top):
    return {"rules": [{"id": f"r{n}", "tool": "pay"} | rule for n, rule in enumerate(rules)], **top}


def hiding(source, store=":memory:", **options):
    return OpenBoxAgentRTGovernance(policy=source, store=store, **{"hide_refused_tools": True} | options)


@pytest.mark.parametrize(
    ("source", "options", "hidden"),
    [
        (policy(BLOCK, ALLOW), {}, True),
        (policy(HALT), {}, True),
        (policy(BLOCK), {"hide_refused_tools": False}, False),
        (policy(BLOCK), {"skip_tool_types": ["money"], "tool_type_map": {"pay": "money"}}, False),
        (policy(BLOCK | BIG, BLOCK | {"after": "pay"}, BLOCK | {"limit": {"max": 1}}), {}, False),
        (policy(BLOCK | {"event": "tool_result"}), {}, False),
        (policy(BLOCK | SHADOW), {}, False),
        (policy(BLOCK, default="block", mode="shadow"), {}, False),
        (policy(ALLOW | SHADOW, default="block"), {}, True),
        (policy(ALLOW | BIG, default="block"), REFUSE, False),
        (policy(ASK | BIG, default="block"), {}, False),
        (policy(ASK | BIG, default="block"), REFUSE, True),
        (policy(ASK, ALLOW), REFUSE, True),
        (policy(ASK | BIG), REFUSE, False),
    ],
)
def test_a_tool_is_hidden_only_when_no_call_could_pass(source, options, hidden):
    with hiding(source, **options) as governance:
        assert governance.offered_tools(["pay"]) == ([] if hidden else ["pay"])


def test_no_call_to_a_hidden_tool_would_have_passed():
    chance, hidden = random.Random(7), 0
    for _ in range(60):
        rules = [chance.choice([BLOCK, ASK, ASK, ALLOW]) | chance.choice([{}, BIG, SHADOW]) for _ in range(2)]
        with hiding(policy(*rules, default=chance.choice(["allow", "block"])), **REFUSE) as governance:
            governance.approvals.grant(rule=chance.choice(["r0", "r1", "other"]), duration=60, by="finance")
            for amount in () if governance.offered_tools(["pay"]) else (1, 100):
                hidden += 1
                with pytest.raises(OpenBoxError), governance.activity("pay", {"amount": amount}):
                    pass
    assert hidden > 20


@pytest.mark.parametrize("covers", [{"rule": "r0"}, {"tool": "pay", "args": {"amount": 5}}])
def test_a_grant_shows_the_tool_to_its_own_session_until_it_is_revoked(covers):
    with hiding(policy(ASK), session_id="night", **REFUSE) as governance:
        grant = governance.approvals.grant(**covers, session_id="night", by="finance")
        with governance.run_scope():
            assert governance.offered_tools(["pay"]) == ["pay"]
        with governance.context(session_id="day"):
            assert governance.offered_tools(["pay"]) == []
        governance.approvals.revoke(grant.id, by="finance")
        assert governance.offered_tools(["pay"]) == []


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_changed_policy_hides_a_tool_which_is_still_gated_and_recorded(store_address, streamed):
    async def hear(event):
        pass

    def freeze(request):
        Path("p.yaml").write_text(json.dumps(policy(BLOCK)))
        return call("look")

    Path("p.yaml").write_text(json.dumps(policy()))
    tools = Tools("look", "pay")
    plain = loop_of([freeze, call("pay"), "Sorry."], tools)
    with hiding("p.yaml", store_address, on_tool_block="tell_model") as governance:
        result = await governance.govern_loop(plain).run(AGENT, user(), on_stream_event=hear if streamed else None)
    shown = [sorted(tool.name for tool in request.tools) for request in plain.provider.requests]
    assert (shown, tools.ran) == ([["look", "pay"], ["look"], ["look"]], ["look"])
    with open_store(store_address) as store, store.read() as tx:
        assert ("pay", "block") in [(record.name, record.verdict) for record in records.of_run(tx, result.run_id)]


async def test_a_tool_that_the_request_requires_stays_listed_and_refused():
    model, required = ScriptedModel(["Hello."]), ToolSelectionRequirement(required=("pay",))
    with hiding(policy(default="block")) as governance:
        request = ModelRequest(tuple(user()), tools=(definition("pay"), definition("look")), tool_selection=required)
        await governance.govern_provider(model).complete(request)
        with pytest.raises(GovernanceBlockedError):
            await governance.activity("pay").open()
    assert [tool.name for tool in model.requests[0].tools] == ["pay"]


def test_hiding_with_a_policy_server_is_an_error_at_construction(fake_core):
    with pytest.raises(OpenBoxConfigError, match="hide_refused_tools"):
        Governance(**fake_core.options, hide_refused_tools=True)
