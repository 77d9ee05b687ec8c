"""The server's address, the key and the agent's identity, as the base SDK resolves them."""

import re
from typing import Any

from openbox_core.config import OpenBoxConfig
from openbox_core.errors import OpenBoxAuthError
from pydantic import SecretStr

from ..options import GovernanceOptions

_PASSED_THROUGH = (
    "api_url",
    "api_key",
    "agent_name",
    "agent_did",
    "agent_private_key",
    "workload_private_key",
    "identity_method",
    "okta_agent_id",
    "okta_agent_key_id",
    "okta_agent_private_key",
    "okta_agent_algorithm",
    "openbox_agent_id",
    "organization_id",
    "deployment_id",
    "agent_proof_audience",
)


def client_settings(options: GovernanceOptions) -> dict[str, Any]:
    """Arguments for `EvaluationClient`. No network is used."""
    values = {name: _revealed(getattr(options, name)) for name in _PASSED_THROUGH}
    # Checked here first, because the base SDK's error quotes the start of the key.
    if not re.fullmatch(r"obx_(live|test)_\w+", values["api_key"], re.ASCII):
        raise OpenBoxAuthError(
            'Option "api_key" is wrong: a key is obx_live_ or obx_test_ and then letters, digits or "_". '
            "Copy it again, without spaces or a line break."
        )
    config = OpenBoxConfig.resolve(**values, timeout_seconds=options.timeout_seconds, on_api_error="fail_closed")
    return {
        "api_url": config.api_url,
        "api_key": config.api_key,
        "identity": config.load_okta_identity() or config.load_identity(),
        "okta_bootstrap_private_key": config.okta_bootstrap_private_key(),
        "workload_private_key": config.keycloak_workload_private_key(),
    }


def _revealed(value: object) -> Any:
    return value.get_secret_value() if isinstance(value, SecretStr) else value
