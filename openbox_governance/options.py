"""The settings of a `Governance`, checked when it is built."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from openbox_core.errors import OpenBoxConfigError
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    StrictBool,
    ValidationError,
    model_validator,
)

from .defaults import DEFAULT_STORE

Text = Annotated[str, Field(min_length=1)]
Secret = Annotated[SecretStr, Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0, le=10 * 365 * 86400)]

# The base SDK reads the identity variables itself.
_FROM_ENVIRONMENT = ("api_url", "api_key", "agent_name", "timeout_seconds", "on_api_error", "policy", "store")


def server_address(url: str) -> str:
    """A mistyped address would look like an outage, which `fail_open` lets through."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or any(char.isspace() or char in "?#" for char in url):
        raise ValueError("it must be an address such as https://core.example.com")
    if "@" in parts.netloc:
        raise ValueError('it must not hold a user or a password; pass the key as "api_key"')
    return url


class GovernanceOptions(BaseModel):
    """Every option. `OPENBOX_*` variables fill what is not passed."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)

    policy: Text | Path | Mapping[str, Any] | None = None
    store: Text | Path = Field(DEFAULT_STORE, repr=False)  # a database URL may hold a password

    api_url: Annotated[Text, AfterValidator(server_address)] | None = None
    api_key: Secret | None = None
    agent_name: Text | None = None
    validate_key: StrictBool = Field(True, alias="validate")
    on_api_error: Literal["fail_closed", "fail_open"] = "fail_closed"
    timeout_seconds: Seconds = 30
    decide: Literal["server", "local"] = "server"
    policy_max_age_seconds: Seconds = 5

    agent_did: Text | None = None
    agent_private_key: Secret | None = None
    workload_private_key: Secret | None = None
    identity_method: Text | None = None
    okta_agent_id: Text | None = None
    okta_agent_key_id: Text | None = None
    okta_agent_private_key: Secret | None = None
    okta_agent_algorithm: Text | None = None
    openbox_agent_id: Text | None = None
    organization_id: Text | None = None
    deployment_id: Text | None = None
    agent_proof_audience: Text | None = None

    on_tool_block: Literal["raise", "tell_model"] = "raise"
    on_approval: Literal["wait", "pause", "refuse"] = "wait"
    checkpoints: Literal["local", "server"] = "local"
    approval_poll_interval_seconds: Seconds = 2
    approval_max_wait_seconds: Seconds = 3600
    hide_refused_tools: StrictBool = False
    screen_output: StrictBool = False
    instrument: StrictBool = True
    trace_content: StrictBool = False

    skip_tool_types: frozenset[Text] = frozenset()
    tool_type_map: Mapping[Text, Text] = {}
    send_chain_start_event: StrictBool = True
    send_chain_end_event: StrictBool = True
    send_llm_start_event: StrictBool = True
    send_llm_end_event: StrictBool = True
    send_tool_start_event: StrictBool = True
    send_tool_end_event: StrictBool = True

    session_id: Text | None = None
    task_queue: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_from_environment(cls, passed: dict[str, Any]) -> dict[str, Any]:
        known = {field.alias or name for name, field in cls.model_fields.items()}
        values = {name: value for name, value in passed.items() if value is not None or name not in known}
        if "policy" in values and "api_url" in values:
            raise ValueError('"policy" and "api_url" were both passed; verdicts come from one, so drop the other')
        rivals = {"policy", "api_url"} if values.keys() & {"policy", "api_url"} else set()
        for name in _FROM_ENVIRONMENT:
            if name not in rivals and (value := os.environ.get(f"OPENBOX_{name.upper()}")):
                values.setdefault(name, value)
        return values

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.policy is not None and self.api_url is not None:
            raise ValueError("OPENBOX_POLICY and OPENBOX_API_URL are both set; unset one")
        if self.api_url is not None and self.api_key is None:
            raise ValueError('"api_url" needs "api_key"; pass it or set OPENBOX_API_KEY')
        if self.hide_refused_tools and self.api_url is not None:
            raise ValueError('"hide_refused_tools" reads the policy, which a server keeps; drop it, or pass "policy"')
        if self.decide == "local" and self.api_url is None:
            raise ValueError('decide="local" needs "api_url"; with "policy", every verdict is local already')
        if self.decide == "local" and not (self.send_chain_start_event and self.send_chain_end_event):
            raise ValueError('decide="local" follows each run from its start, so send_chain_* must stay on')
        if self.checkpoints == "server" and self.api_url is None:
            raise ValueError('checkpoints="server" needs "api_url"; with "policy", share a PostgreSQL "store" instead')
        if self.checkpoints == "server" and not (self.send_chain_start_event and self.send_chain_end_event):
            raise ValueError('checkpoints="server" deletes a state at its run\'s end, so send_chain_* must stay on')
        if self.screen_output and not (self.send_llm_end_event and self.send_tool_end_event):
            raise ValueError('"screen_output" judges completions, so the send_*_end_event options must stay on')
        return self

    def gates_tool(self, name: str, tool_type: str | None = None) -> bool:
        return self.send_tool_start_event and self.skip_tool_types.isdisjoint(
            (name, self.tool_type_map.get(name, tool_type))
        )


OpenBoxAgentRTOptions = GovernanceOptions


def read_options(passed: Mapping[str, Any]) -> GovernanceOptions:
    """Build the options, or raise one error that names each that is wrong."""
    try:
        return GovernanceOptions(**passed)
    except ValidationError as invalid:
        faults = {str(fault["loc"][:1]): _explain(fault) for fault in reversed(invalid.errors())}
        raise OpenBoxConfigError(" ".join(reversed(faults.values()))) from None


def _explain(fault: Mapping[str, Any]) -> str:
    message = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        return f"{message}."
    name = fault["loc"][0]
    if fault["type"] == "extra_forbidden":
        known = [field.alias or key for key, field in GovernanceOptions.model_fields.items()]
        nearest = difflib.get_close_matches(name, known, n=1)
        return f'There is no option "{name}".' + (f' Did you mean "{nearest[0]}"?' if nearest else "")
    if fault["type"] == "frozen_set_type":
        message = 'it must be a list of names, such as ["search"]'
    elif fault["type"] in ("too_short", "string_too_short"):
        message = "it is empty; give it a value or leave it out"
    return f'Option "{name}" is wrong: {message}.'
