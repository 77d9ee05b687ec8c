"""Check what an AI agent does against a policy before it happens, and keep a record."""

import importlib
from typing import TYPE_CHECKING, Any

from openbox_core.errors import (
    ApprovalExpiredError,
    ApprovalRejectedError,
    ApprovalTimeoutError,
    GovernanceAPIError,
    GovernanceBlockedError,
    GovernanceHaltError,
    GuardrailsValidationError,
    OpenBoxAuthError,
    OpenBoxConfigError,
    OpenBoxError,
    OpenBoxInsecureURLError,
    OpenBoxNetworkError,
)

from .version import __version__

if TYPE_CHECKING:
    from .governance import Governance
    from .options import GovernanceOptions, OpenBoxAgentRTOptions
    from .run.frames import current_call
    from .run.state import RunState
    from .runtimes.agent_rt import (
        GovernedAgentLoop,
        GovernedModelProvider,
        GovernedStreamingModelProvider,
        GovernedToolExecutor,
        GovernedToolRegistry,
        OpenBoxAgentRTGovernance,
        create_openbox_agentrt,
    )

__all__ = [
    "ApprovalExpiredError",
    "ApprovalRejectedError",
    "ApprovalTimeoutError",
    "Governance",
    "GovernanceAPIError",
    "GovernanceBlockedError",
    "GovernanceHaltError",
    "GovernanceOptions",
    "GovernedAgentLoop",
    "GovernedModelProvider",
    "GovernedStreamingModelProvider",
    "GovernedToolExecutor",
    "GovernedToolRegistry",
    "GuardrailsValidationError",
    "OpenBoxAgentRTGovernance",
    "OpenBoxAgentRTOptions",
    "OpenBoxAuthError",
    "OpenBoxConfigError",
    "OpenBoxError",
    "OpenBoxInsecureURLError",
    "OpenBoxNetworkError",
    "RunState",
    "__version__",
    "create_openbox_agentrt",
    "current_call",
]

# Loaded on first use, so that the command starts quickly and no runtime is imported unasked.
_HOMES = {
    "Governance": ".governance",
    "GovernanceOptions": ".options",
    "OpenBoxAgentRTOptions": ".options",
    "RunState": ".run.state",
    "current_call": ".run.frames",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(_HOMES.get(name, ".runtimes.agent_rt"), __name__), name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return list(__all__)
