"""Each test pins a habit of `openbox_core` that we work around. When one fails, its workaround can go."""

import asyncio
import gc
import inspect
from types import MappingProxyType

import pytest
from openbox_core.adapters.base import CoreAdapter
from openbox_core.approvals import ApprovalPoller
from openbox_core.client import EvaluationClient
from openbox_core.config import OpenBoxConfig
from openbox_core.context import ContextStore
from openbox_core.contracts import events
from openbox_core.contracts.results import EvaluationResult, Verdict
from openbox_core.errors import ApprovalRejectedError, GovernanceAPIError, GovernanceHaltError
from openbox_core.runtime import OpenBoxRuntime
from openbox_core.serialization import to_json_safe

IDS = {"workflow_id": "w", "run_id": "r", "workflow_type": "t"}


@pytest.fixture
async def client(fake_core, request):
    made = EvaluationClient(fake_core.url, fake_core.api_key, on_api_error=getattr(request, "param", "fail_open"))
    yield made
    await made.aclose()


async def test_its_halt_flag_is_store_wide_so_run_state_keeps_our_own(fake_core, client):
    fake_core.on().halt()
    store = ContextStore()
    config = OpenBoxConfig(api_url=fake_core.url, api_key=fake_core.api_key)
    with pytest.raises(GovernanceHaltError):
        await OpenBoxRuntime(config, client=client, context_store=store).aevaluate_lifecycle(
            events.workflow_started(**IDS)
        )
    assert store.halt_requested


@pytest.mark.parametrize("reply", [{}, {"verdict": "deny"}])
def test_it_reads_doubt_as_allow_so_we_read_the_raw_reply(reply):
    assert EvaluationResult.from_dict(reply).verdict is Verdict.ALLOW


@pytest.mark.parametrize("reply", [[], {"verdict": 3}])
async def test_it_crashes_on_odd_replies_so_we_quote_the_response(fake_core, client, reply):
    fake_core.on().reply(reply)
    with pytest.raises(AttributeError):
        await client.aevaluate({})


@pytest.mark.parametrize("status", [400, 413, 429])
async def test_its_fail_open_covers_refusals_so_we_run_it_fail_closed(fake_core, client, status):
    fake_core.on().reply({}, status)
    assert (await client.aevaluate({})).verdict is Verdict.ALLOW


@pytest.mark.parametrize("client", ["fail_closed"], indirect=True)
async def test_its_error_has_no_response_so_we_watch_the_transport(fake_core, client):
    fake_core.on().reply({"message": "slow down"}, 429)
    with pytest.raises(GovernanceAPIError) as raised:
        await client.aevaluate({})
    assert vars(raised.value) == {}
    assert "slow down" not in str(raised.value)


async def test_it_takes_any_200_for_a_valid_key_so_we_read_the_body(fake_core, client):
    fake_core.on_validate().reply({"valid": False})
    assert await client.avalidate_api_key() is True


async def test_its_adapter_needs_an_approval_id_so_we_poll_ourselves(fake_core, client):
    with pytest.raises(ApprovalRejectedError):
        await CoreAdapter(ApprovalPoller(client)).handle_approval(EvaluationResult(Verdict.REQUIRE_APPROVAL))
    assert fake_core.polls == []


def test_its_defaults_are_lax_so_we_set_our_own():
    assert OpenBoxConfig().on_api_error == "fail_open"
    assert inspect.signature(ApprovalPoller).parameters["poll_interval_seconds"].default == 5


def test_it_turns_a_mapping_into_text_so_we_convert_values_ourselves():
    assert isinstance(to_json_safe(MappingProxyType({"amount": 5})), str)


def test_its_completion_has_no_activity_output_so_we_pass_it_as_an_extra():
    event = events.activity_completed(**IDS, activity_id="a", activity_type="pay", result=1).to_payload_dict()
    assert (event["result"], "activity_output" in event) == (1, False)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_it_allows_all_from_a_second_event_loop_so_ours_lives_on_one(fake_core):
    fake_core.on().block()
    client = EvaluationClient(fake_core.url, fake_core.api_key, on_api_error="fail_open")
    assert [asyncio.run(client.aevaluate({})).verdict for _ in range(2)] == [Verdict.BLOCK, Verdict.ALLOW]
    del client
    gc.collect()  # its dead connection must not be reported in another test
