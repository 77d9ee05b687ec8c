"""The events of a run that belongs to no process, such as a coding agent's session."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final, Literal

from . import factories
from .additions import EventAdditions
from .events import Ending, GovernanceEvent
from .factories import Completion, RunIdentity
from .values import JsonObject
from .verdicts import Verdict

TURN_ENDED: Final = "turn_ended"
EXITED: Final = "exited"
# How the id of a sub-agent's call begins. A sub-agent may work on in the background after the turn has ended.
IN_SUB_AGENT: Final = "sub:"
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class DetachedRun:
    """Makes the run's events."""

    identity: RunIdentity
    context: JsonObject

    def prompt(self, text: str) -> GovernanceEvent:
        event = factories.prompt_received(self.identity, text, in_tool=False)
        event.additions.cannot = "mask"
        return self._stamped(event)

    def call(
        self, activity_id: str, tool: str, args: JsonObject, work: list[JsonObject], *, can_mask: bool, can_ask: bool
    ) -> GovernanceEvent:
        additions = EventAdditions(work=work or None, cannot=None if can_mask else "mask", can_ask_user=can_ask or None)
        given = factories.tool_input(factories.arguments_as_sent(args), None, None)
        return self._stamped(factories.activity_started(self.identity, activity_id, tool, given, additions))

    def result(
        self, activity_id: str, tool: str, args: JsonObject, output: object, *, has_failed: bool, seconds: float
    ) -> GovernanceEvent:
        ending = Ending("failed", "ToolError") if has_failed else Ending("completed")
        completion = factories.tool_completion(output, EventAdditions(args=factories.arguments_as_sent(args)))
        return self._stamped(
            factories.activity_completed(self.identity, activity_id, tool, ending, seconds, completion)
        )

    def not_run(self, call: GovernanceEvent, error_type: str, why: str) -> GovernanceEvent:
        ending, completion = Ending("failed", error_type, why), Completion(EventAdditions(outcome="not run"))
        about = (self.identity, call.activity_id, str(call.name))
        return self._stamped(factories.activity_completed(*about, ending, 0, completion))

    def note(self, name: Literal["turn_ended", "exited", "withdrawn"], fields: Mapping[str, object]) -> GovernanceEvent:
        return self._stamped(factories.note(self.identity, name, fields))

    def _stamped(self, event: GovernanceEvent) -> GovernanceEvent:
        event.additions.detached = event.additions.restores = True
        event.additions.poll_interval_ms = round(POLL_SECONDS * 1000)
        event.stamp(self.context, None)
        return event


def work_in(event: GovernanceEvent) -> list[JsonObject]:
    """The spans that a tool call declares, or else the event's own."""
    return [span for span in event.additions.work or () if isinstance(span, dict)] or event.spans


def real_paths(args: Mapping[str, Any], work: list[JsonObject]) -> list[str]:
    """The paths of a call's work with links followed, unless `file_path` already says the same."""
    spans: list[Any] = work
    paths = [span.get("file_path") for span in spans if len(spans) == 1 or span.get("file_operation") != "read"]
    for span in spans:
        if isinstance(links := span.get("resolved_paths"), list):
            paths += [link[-1] for link in links if isinstance(link, list) and link]
    given = args.get("file_path")
    return list(dict.fromkeys(path for path in paths if isinstance(path, str) and path != given))


def ends_turn(event: GovernanceEvent) -> bool:
    return bool(event.additions.detached) and event.kind == "note" and event.name in (TURN_ENDED, EXITED)


def changed_content(event: GovernanceEvent, verdict: Verdict) -> Any:
    """The arguments or the output as the verdict has changed them, or None if it has not."""
    if verdict.redacted is None:
        return None
    return verdict.redacted[0] if event.kind == "tool" else verdict.redacted["output"]


def move_to_row(copies: Iterable[GovernanceEvent], activity_id: str) -> None:
    """Make these copies of one result the completion of this activity."""
    for event in copies:
        event.activity_id = event.payload["activity_id"] = activity_id
