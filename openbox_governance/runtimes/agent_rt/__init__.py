"""The Agent-RT adapter."""

from .executor import GovernedToolExecutor
from .factory import OpenBoxAgentRTGovernance, create_openbox_agentrt
from .loop import GovernedAgentLoop
from .provider import GovernedModelProvider, GovernedStreamingModelProvider
from .registry import GovernedToolRegistry

__all__ = [
    "GovernedAgentLoop",
    "GovernedModelProvider",
    "GovernedStreamingModelProvider",
    "GovernedToolExecutor",
    "GovernedToolRegistry",
    "OpenBoxAgentRTGovernance",
    "create_openbox_agentrt",
]
