"""A handoff as a gated call."""

import copy
from collections.abc import Callable
from typing import Any

from agents import Agent, Handoff, RunContextWrapper

from ...errors import Refusal
from ...governance import Governance
from .arguments import Arguments


class HandoffGate:
    """Stands in the place of `on_invoke_handoff`. `governed` is the copy to give to the agent."""

    def __init__(
        self, handoff: Handoff[Any, Any], governance: Governance, govern: Callable[[Agent[Any]], Agent[Any]]
    ) -> None:
        self.handoff, self.governance, self._govern = handoff, governance, govern
        self.governed = copy.copy(handoff)
        self.governed.on_invoke_handoff = self
        self.governed.failure_error_function = self._as_result

    async def __call__(self, context: RunContextWrapper[Any], text: str) -> Agent[Any]:
        arguments = Arguments(text)
        async with self.governance.activity(self.handoff.tool_name, arguments.values) as call:
            # A handoff of the caller's own making may choose its agent only now.
            target = self._govern(await self.handoff.on_invoke_handoff(context, arguments.after(call.args).text))
            call.result = {"assistant": target.name}
        return target

    def _as_result(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        if isinstance(error, Refusal) and error.told:
            return str(error)
        if isinstance(error, Refusal) or self.handoff.failure_error_function is None:
            raise error
        return self.handoff.failure_error_function(context, error)
