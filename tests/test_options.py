import pytest

import openbox_governance as og
from openbox_governance.options import read_options

SERVER = {"api_url": "https://core.example.com", "api_key": "obx_test_sesame"}


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"skip_tool_type": ["search"]}, 'no option "skip_tool_type". Did you mean "skip_tool_types"'),
        ({"zzz": None}, 'no option "zzz"'),
        ({"skip_tool_types": "search"}, '"skip_tool_types" is wrong: it must be a list'),
        ({"api_key": ""}, '"api_key" is wrong: it is empty'),
        ({"api_key": "sesame"}, '"api_key" is wrong'),
        ({"api_key": "obx_test_sesame\n"}, '"api_key" is wrong'),
        ({"api_key": None}, 'needs "api_key"'),
        ({"on_api_error": "open"}, '"on_api_error"'),
        ({"screen_output": "no"}, '"screen_output"'),
        ({"screen_output": True, "send_llm_end_event": False}, '"screen_output"'),
        ({"policy": "openbox.yaml"}, "both passed"),
        ({"api_url": "http://core.example.com"}, "HTTPS"),
        *[({"timeout_seconds": value}, '"timeout_seconds"') for value in (0, -1, float("nan"), float("inf"))],
        *[
            ({"api_url": url}, '"api_url"')
            for url in (
                "localhost:80",
                "core.example.com",
                "https://",
                "https://a:b",
                "https://a\n",
                "https://u:sesame@a",
            )
        ],
    ],
)
def test_a_wrong_option_is_named_at_construction_and_no_secret_is_quoted(wrong, words):
    with pytest.raises(og.OpenBoxConfigError, match=words) as raised:
        og.Governance(**SERVER | wrong)
    assert "sesame" not in str(raised.value)


def test_one_error_names_every_wrong_option():
    with pytest.raises(og.OpenBoxConfigError, match=r"on_api_error.*on_approval"):
        read_options({"on_api_error": 1, "on_approval": 1})


def test_the_defaults_refuse_on_doubt():
    options = og.GovernanceOptions()
    assert (options.on_api_error, options.on_tool_block, options.validate_key) == ("fail_closed", "raise", True)
    assert og.OpenBoxAgentRTOptions is og.GovernanceOptions


def test_the_environment_fills_only_what_is_not_passed(monkeypatch):
    for name, value in (SERVER | {"timeout_seconds": "7", "agent_name": "env", "on_api_error": ""}).items():
        monkeypatch.setenv(f"OPENBOX_{name.upper()}", value)
    options = read_options({"agent_name": "mine", "api_url": None})
    assert (options.api_url, options.timeout_seconds, options.agent_name) == (SERVER["api_url"], 7, "mine")
    assert options.on_api_error == "fail_closed"


def test_an_explicit_source_beats_the_environment(monkeypatch):
    monkeypatch.setenv("OPENBOX_API_URL", "https://env.example.com")
    monkeypatch.setenv("OPENBOX_POLICY", "env.yaml")
    assert read_options({"policy": "mine.yaml"}).api_url is None
    assert read_options(SERVER).policy is None
    with pytest.raises(og.OpenBoxConfigError, match="both set"):
        read_options({})


def test_secrets_stay_out_of_a_repr():
    secrets = dict.fromkeys(["agent_private_key", "workload_private_key", "okta_agent_private_key"], "sesame")
    options = read_options(SERVER | secrets | {"store": "postgresql://me:sesame@db/x"})
    assert "sesame" not in f"{options} {options!r}"
