"""The `Governance` that knows Agent-RT."""

from typing import Any

from agent_rt import AgentLoop, ModelProvider, Toolbase, ToolExecutor, ToolRegistry

from ...governance import Governance
from ...options import GovernanceOptions
from .. import kit
from ..kit import MAX_CONTINUATIONS, Check, TurnEndHook
from .loop import GovernedAgentLoop
from .model import GovernedModelProvider, governed_provider
from .tools import GovernedToolExecutor, GovernedToolRegistry


class OpenBoxAgentRTGovernance(Governance):
    """Each `govern_*` method returns a wrapper, and leaves its argument as it was."""

    engine_name = "agentrt"

    def govern_loop(
        self,
        loop: AgentLoop | GovernedAgentLoop,
        *,
        on_turn_end: Check | None = None,
        max_continuations: int = MAX_CONTINUATIONS,
    ) -> GovernedAgentLoop:
        """`on_turn_end` is asked whenever the agent thinks that it is done."""
        hook = None if on_turn_end is None else TurnEndHook(on_turn_end, max_continuations)
        governed = GovernedAgentLoop(loop, self, hook)
        kit.warn_of_unknown_tools(self, governed.tool_names())
        return governed

    def govern_provider(self, provider: ModelProvider) -> GovernedModelProvider:
        return governed_provider(provider, self)

    def govern_registry(self, registry: ToolRegistry | Toolbase | GovernedToolRegistry) -> GovernedToolRegistry:
        return GovernedToolRegistry(registry, self)

    def govern_executor(self, executor: ToolExecutor) -> GovernedToolExecutor:
        return GovernedToolExecutor(executor, self)


async def create_openbox_agentrt(
    options: GovernanceOptions | None = None, /, **settings: Any
) -> OpenBoxAgentRTGovernance:
    """Build the governance and, unless `validate=False`, have the policy server check the key."""
    governance = OpenBoxAgentRTGovernance(options, **settings)
    try:
        if governance.options.validate_key:
            await governance.validate_key()
    except BaseException:
        await governance.aclose()
        raise
    return governance
