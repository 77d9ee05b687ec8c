from pathlib import Path

import pytest

import openbox_governance as og


def test_the_constructor_uses_no_network_and_its_repr_holds_no_key(fake_core):
    with og.Governance(og.GovernanceOptions(**fake_core.options)) as governance:
        assert fake_core.api_key not in repr([governance, vars(governance)])
    assert fake_core.requests == []


def test_options_are_passed_by_name():
    with pytest.raises(og.OpenBoxConfigError, match="by name"):
        og.Governance("openbox.yaml")


def test_with_no_source_the_default_file_decides_or_the_error_says_how_to_make_it():
    with pytest.raises(og.OpenBoxConfigError, match=r"no openbox\.yaml"):
        og.Governance()
    Path("openbox.yaml").write_text("version: 1\ndefault: block\n")
    with og.Governance() as governance, pytest.raises(og.GovernanceBlockedError):
        governance.tool(lambda: None)()


@pytest.mark.parametrize(("validate", "paths"), [(True, ["/api/v1/auth/validate"]), (False, [])])
async def test_the_factory_checks_the_key_unless_told_not_to(fake_core, validate, paths):
    async with await og.create_openbox_agentrt(**fake_core.options, validate=validate):
        assert [request.path for request in fake_core.requests] == paths


@pytest.mark.parametrize(
    ("body", "status", "error"),
    [
        ({}, 401, og.OpenBoxAuthError),
        ({"valid": False}, 200, og.OpenBoxAuthError),
        ({"valid": True, "active": False}, 200, og.OpenBoxAuthError),
        (b"<html>", 200, og.OpenBoxNetworkError),
        ({}, 404, og.OpenBoxNetworkError),
    ],
)
async def test_a_key_that_is_not_confirmed_fails_the_factory_even_under_fail_open(fake_core, body, status, error):
    fake_core.on_validate().reply(body, status)
    with pytest.raises(error, match="api_key"):
        await og.create_openbox_agentrt(**fake_core.options, on_api_error="fail_open")


async def test_an_outage_fails_validation_or_warns_under_fail_open(gated):
    gated.core.on_validate().down()
    with pytest.raises(og.OpenBoxNetworkError, match="503"):
        await gated.governance().validate_key()
    with pytest.warns(UserWarning, match="not checked"):
        await gated.governance(on_api_error="fail_open").validate_key()


@pytest.mark.parametrize(("skipped", "starts"), [("money", 0), ("pay", 0), ("mone", 1)])
async def test_only_a_skipped_tool_is_not_gated(gated, skipped, starts):
    await gated.run(tool_type_map={"pay": "money"}, skip_tool_types=[skipped])
    assert len(gated.core.find(tool="pay")) == starts


async def test_context_beats_an_option_of_the_same_name(gated):
    with gated.governance().context(session_id="bound"):
        await gated.run(session_id="option")
    assert {event["session_id"] for event in gated.core.events} == {"bound"}


async def test_a_closed_governance_refuses(governance):
    await governance.aclose()
    with pytest.raises(og.GovernanceAPIError, match="closed"):
        governance.tool(lambda: None)()
    with pytest.raises(og.OpenBoxNetworkError, match="closed"):
        await governance.validate_key()


def test_a_remote_servers_approvals_are_decided_there(governance):
    with pytest.raises(og.OpenBoxConfigError, match="policy server"):
        governance.approvals.pending()
