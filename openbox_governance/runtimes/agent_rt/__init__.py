"""The Agent-RT adapter."""

from .adapter import OpenBoxAgentRTGovernance, create_openbox_agentrt
from .loop import GovernedAgentLoop
from .model import GovernedModelProvider, GovernedStreamingModelProvider
from .tools import GovernedToolExecutor, GovernedToolRegistry

__all__ = [
    "GovernedAgentLoop",
    "GovernedModelProvider",
    "GovernedStreamingModelProvider",
    "GovernedToolExecutor",
    "GovernedToolRegistry",
    "OpenBoxAgentRTGovernance",
    "create_openbox_agentrt",
]
