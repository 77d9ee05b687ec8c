"""A tool executor whose calls are governed."""

import asyncio
from dataclasses import replace
from typing import Any

from agent_rt import CancellationToken, ToolCall, ToolExecutor, ToolTimeoutError

from ...errors import Refusal
from ...governance import Governance
from ...run.pending_call import Paused
from .cancelling import raise_if_cancelled
from .layers import has_inner_layer
from .registry import GovernedToolRegistry
from .results import interrupt, refusal_result, timeout_result


class GovernedToolExecutor:
    def __init__(
        self,
        executor: ToolExecutor,
        governance: Governance,
        registry: GovernedToolRegistry | None = None,
    ) -> None:
        """`registry` has the tools' schemas, and their own timeouts, of which the loop has not been told."""
        if isinstance(executor, GovernedToolExecutor) and executor._governance is governance:
            executor = executor._executor
        elif has_inner_layer(executor, GovernedToolExecutor, "_executor", governance):
            outer: Any = executor
            executor, governance, registry = outer._executor, outer._governance, registry or outer._registry
        self._executor: ToolExecutor = executor
        self._governance: Governance = governance
        self._registry = registry

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._executor, name)

    async def execute(self, call: ToolCall, cancellation_token: CancellationToken | None = None) -> Any:
        raise_if_cancelled()
        registry = self._registry
        limit, validate = (
            (None, None) if registry is None else (registry.time_limit(call.name), registry.validator(call.name))
        )
        # An executor need not accept a token unless the run has one.
        token = () if cancellation_token is None else (cancellation_token,)
        try:
            async with self._governance.activity(call.name, call.arguments, key=call.id, validate=validate) as gated:
                work = self._executor.execute(replace(call, arguments=gated.args), *token)
                gated.result = await asyncio.wait_for(work, limit)
        except Paused as paused:
            raise interrupt(call, paused) from None
        except Refusal as refusal:
            return refusal_result(call, refusal)
        except TimeoutError:
            if limit is None:
                raise
            return timeout_result(ToolTimeoutError(call.name, limit))
        return gated.result
