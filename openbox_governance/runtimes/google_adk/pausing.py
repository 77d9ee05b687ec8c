"""A pause as one of ADK's requests for confirmation. The client's answer only brings the call back to its gate."""

from collections.abc import Iterator, Sequence
from typing import Any

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.flows.llm_flows import functions
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.adk.tools.tool_context import ToolContext
from google.genai.types import Content, FunctionCall

from ...governance import Governance
from .. import kit
from ..kit import CannotResume, PausableScope, Paused

_RUNTIME = "google_adk"
_REQUEST = functions.REQUEST_CONFIRMATION_FUNCTION_CALL_NAME
# The key of a confirmation's payload that marks it as ours.
_OURS = "openbox"


class Confirmations:
    """The requests that one run has put to its client."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        # For each call that waits: the client's earlier answer to the tool's own request, if it made one.
        self._waiting: dict[str, Any] = {}

    def resumed_scope(
        self, governance: Governance, events: Sequence[Event], message: Content | None
    ) -> PausableScope | None:
        """The paused run whose requests this message answers. Its id comes from the session, not from the client."""
        answered = _answered_in(message)
        run_ids = {about["run_id"] for call in _calls(events) if call.id in answered and (about := _about(call))}
        if len(run_ids) > 1:
            raise CannotResume("This message answers the requests of several paused runs. Send one message for each.")
        if not run_ids:
            return None
        return kit.resume_scope(
            governance, run_ids.pop(), _RUNTIME, self._agent, lambda state: self._waiting.update(state["waiting"])
        )

    def request(self, context: ToolContext, run_id: str, paused: Paused) -> dict[str, str]:
        """Ask the client to come back, and return what stands as the call's result until then."""
        own = context.tool_confirmation
        self._waiting[context.function_call_id or ""] = own and own.model_dump(mode="json")
        about = {"run_id": run_id, "approval_id": paused.approval_id, "reason": paused.reason}
        context.request_confirmation(hint=f"This call waits for approval: {paused.reason}", payload={_OURS: about})
        context.actions.skip_summarization = True
        return {"error": "This call has not run. It is waiting for approval."}

    def take_answer(self, context: ToolContext) -> bool:
        """Whether the client still wants the call. The tool never sees an answer to our request as one to its own."""
        if (key := context.function_call_id or "") not in self._waiting:
            return True
        answer, own = context.tool_confirmation, self._waiting.pop(key)
        context.tool_confirmation = own and ToolConfirmation.model_validate(own)
        return answer is None or answer.confirmed

    def pause_if_waiting(self, scope: PausableScope) -> bool:
        if self._waiting:
            kit.pause(scope, _RUNTIME, self._agent, {"waiting": self._waiting})
        return bool(self._waiting)


def is_request(event: Event) -> bool:
    return any(map(_about, event.get_function_calls()))


def paused_calls(events: Sequence[Event]) -> list[str]:
    """The ids of the session's calls that have paused a run."""
    return [(call.args or {})["originalFunctionCall"]["id"] for call in _calls(events) if _about(call)]


def asked_again(context: InvocationContext, results: Event) -> Event | None:
    """A new request for the confirmed calls that must wait on. ADK makes none, and takes each answer only once."""
    asking = results.actions.requested_tool_confirmations
    parts = [
        part for event in reversed(context.session.events) for part in (event.content and event.content.parts) or ()
    ]
    calls = Content(parts=[part for part in parts if part.function_call and part.function_call.id in asking])
    return functions.generate_request_confirmation_event(context, Event(author=results.author, content=calls), results)


def _answered_in(message: Content | None) -> set[str | None]:
    """The ids of the requests for confirmation that a client's message answers."""
    answers = (part.function_response for part in (message and message.parts) or ())
    return {answer.id for answer in answers if answer and answer.name == _REQUEST}


def _calls(events: Sequence[Event]) -> Iterator[FunctionCall]:
    return (call for event in events for call in event.get_function_calls())


def _about(call: FunctionCall) -> Any:
    payload = (call.args or {}).get("toolConfirmation", {}).get("payload") if call.name == _REQUEST else None
    return payload.get(_OURS) if isinstance(payload, dict) else None
