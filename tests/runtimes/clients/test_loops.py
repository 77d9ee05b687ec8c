"""What a loop does with a reply, where the client cannot see it."""

import warnings

import pytest

from openbox_governance.testing import call
from openbox_governance.testing.conformance import Scenario
from tests.runtimes.clients.either import CARD, MASKING, user


async def answer_one_call(api, client, endpoint, run_tool, stream=False):
    endpoint.scenario = Scenario([call("pay", amount=5), "Paid."])
    chat, tools = user("Pay"), [api.tool("pay"), api.tool("unused")]
    async with endpoint.governance.run_scope("Pay"):
        request = api.request(chat, tools=tools)
        reply = await (api.stream(client, request, []) if stream else api.resource(client).create(**request))
        chat += [*api.kept(reply), *api.results([(api.calls(reply)[0][0], run_tool())])]
        await api.resource(client).create(**api.request(chat, tools=tools))


@pytest.mark.parametrize(("by_hand", "stream"), [(False, False), (False, True), (True, False)])
async def test_a_call_that_came_to_no_gate_is_warned_of(wire, api, by_hand, stream):
    client, endpoint = wire(api, is_async=True)

    def pay():
        if by_hand:
            with endpoint.governance.activity("pay", {}):
                pass
        return "paid"

    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        await answer_one_call(api, client, endpoint, pay, stream)
    said = [str(each.message)[:22] for each in given if "no gate saw" in str(each.message)]
    assert said == ([] if by_hand else ["The model called 'pay'"])


@pytest.mark.parametrize(
    ("policy", "sent"), [(MASKING, "<CREDIT_CARD>"), ({"redact": [{"find": ["card"], "in": ["prompt"]}]}, CARD)]
)
async def test_what_a_loop_adds_to_a_result_gets_the_masks_of_results_only(wire, api, policy, sent):
    client, endpoint = wire(api, policy=policy, is_async=True)
    pay = endpoint.governance.tool(lambda: "paid", name="pay")
    await answer_one_call(api, client, endpoint, lambda: f"{pay()} with {CARD}")
    assert f"paid with {sent}" in str(endpoint.bodies[-1])
