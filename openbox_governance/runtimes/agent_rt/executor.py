"""A tool executor whose calls are governed."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agent_rt import CancellationToken, ToolCall, ToolExecutor, ToolTimeoutError

from ...errors import Refusal
from ...governance import Governance
from .results import refusal_result, timeout_result


class GovernedToolExecutor:
    def __init__(
        self,
        executor: ToolExecutor,
        governance: Governance,
        time_limit: Callable[[str], float | None] | None = None,
    ) -> None:
        """`time_limit` gives a tool's own timeout, when the loop has been told that it has none."""
        if isinstance(executor, GovernedToolExecutor) and executor._governance is governance:
            executor = executor._executor
        self._executor: ToolExecutor = executor
        self._governance: Governance = governance
        self._time_limit = time_limit

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._executor, name)

    async def execute(self, call: ToolCall, cancellation_token: CancellationToken | None = None) -> Any:
        limit = self._time_limit(call.name) if self._time_limit else None
        # An executor need not accept a token unless the run has one.
        token = () if cancellation_token is None else (cancellation_token,)
        try:
            async with self._governance.activity(call.name, call.arguments) as gated:
                work = self._executor.execute(replace(call, arguments=gated.args), *token)
                gated.result = await asyncio.wait_for(work, limit)
        except Refusal as refusal:
            return refusal_result(call, refusal)
        except TimeoutError:
            if limit is None:
                raise
            return timeout_result(ToolTimeoutError(call.name, limit))
        return gated.result
