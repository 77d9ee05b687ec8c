"""A pause as a deferred tool call. The caller keeps the messages, and the store keeps the run."""

from collections.abc import Sequence
from typing import Any

from openbox_core.errors import OpenBoxConfigError
from pydantic_ai import ApprovalRequired, DeferredToolRequests, RunContext, UserError
from pydantic_ai.messages import ModelMessage, ModelResponse

from ...governance import Governance
from .. import kit
from ..kit import CannotResume, PausableScope, Paused

_RUNTIME = "pydantic_ai"
# A key in the metadata of the reply whose calls wait. A starting run can tell that it is a resume only by its history.
_RUN_ID = "openbox_run_id"


def interrupt(ctx: RunContext[Any], run_id: str, paused: Paused) -> ApprovalRequired:
    reply = _last_reply(ctx.messages)
    if reply is not None:
        reply.metadata = {**(reply.metadata or {}), _RUN_ID: run_id}
    return ApprovalRequired({"run_id": run_id, "approval_id": paused.approval_id, "reason": paused.reason})


def pause_if_waiting(scope: PausableScope, output: object) -> None:
    calls = [call.tool_call_id for call in output.approvals] if isinstance(output, DeferredToolRequests) else []
    if any(call in kit.waiting_calls(scope) for call in calls):
        kit.pause(scope, _RUNTIME, None, {"calls": calls})


def resumed_scope(governance: Governance, ctx: RunContext[Any]) -> PausableScope | None:
    """A new prompt starts a new run, since only a run's start screens one."""
    reply, waiting = _last_reply(ctx.messages), unanswered_calls(ctx.messages)
    run_id = (reply.metadata or {}).get(_RUN_ID) if reply else None
    if not isinstance(run_id, str) or not waiting or ctx.prompt is not None:
        return None

    def accept(state: dict[str, Any]) -> None:
        if not set(state["calls"]) <= set(waiting):
            raise CannotResume(f"Run {run_id} did not pause at these messages. Pass those of its latest result.")

    return kit.resume_scope(governance, run_id, _RUNTIME, None, accept)


def unanswered_calls(messages: Sequence[ModelMessage]) -> list[str]:
    answered: set[object] = set()
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            return [call.tool_call_id for call in message.tool_calls if call.tool_call_id not in answered]
        answered.update(getattr(part, "tool_call_id", None) for part in message.parts)
    return []


def explained(scope: PausableScope, error: BaseException) -> BaseException:
    if scope.approval_ids and isinstance(error, UserError) and "DeferredToolRequests" in str(error):
        return OpenBoxConfigError(
            "A call needs approval, but this agent's output type cannot carry a pause, so the call did not run. "
            'Add DeferredToolRequests to output_type, or use on_approval="wait".'
        )
    return error


def _last_reply(messages: Sequence[ModelMessage]) -> ModelResponse | None:
    return next((message for message in reversed(messages) if isinstance(message, ModelResponse)), None)
