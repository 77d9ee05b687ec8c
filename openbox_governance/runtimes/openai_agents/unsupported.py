"""Warnings and errors for what the runtime would do where no gate stands."""

import warnings
from typing import Any

import agents
from agents.sandbox import SandboxAgent
from openbox_core.errors import OpenBoxConfigError

_HOSTED = (
    agents.CodeInterpreterTool,
    agents.FileSearchTool,
    agents.HostedMCPTool,
    agents.ImageGenerationTool,
    agents.ProgrammaticToolCallingTool,
    agents.ToolSearchTool,
    agents.WebSearchTool,
)


def admit_ungated(tool: Any, agent: str) -> None:
    """For any tool but a function tool. A kind that we do not know is taken to run here."""
    what = f'The {type(tool).__name__} of agent "{agent}"'
    if not (isinstance(tool, _HOSTED) or (isinstance(tool, agents.ShellTool) and tool.executor is None)):
        raise OpenBoxConfigError(f"{what} would run on this machine past the gate. Offer it as a function_tool.")
    warnings.warn(f"{what} runs at the provider, so its calls are not gated or recorded.", stacklevel=2)


def refuse_sandbox(agent: object) -> None:
    if isinstance(agent, SandboxAgent):
        raise OpenBoxConfigError(
            f'The SandboxAgent "{agent.name}" gets tools that run past the gate. Use an Agent with function tools.'
        )


def warn_of_server_history(request: dict[str, Any]) -> None:
    for name in ("previous_response_id", "conversation_id"):
        if request.get(name):
            warnings.warn(f"With {name} the provider holds earlier turns, so they are not screened.", stacklevel=2)


def warn_of_server_session(session: object) -> None:
    if isinstance(session, agents.OpenAIConversationsSession | agents.OpenAIResponsesCompactionSession):
        warnings.warn(f"{type(session).__name__} sends turns to the provider past the gate.", stacklevel=2)
