"""A tool call that waits for its approval while its run is paused."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..protocol.schemas import Schema, edit_fault, schema_as_sent
from ..protocol.values import JsonObject
from ..protocol.verdicts import Verdict


class Paused(Exception):
    """The call waits for a person. Its adapter turns this into the runtime's own interrupt, then pauses the run."""

    def __init__(self, approval_id: str, reason: str) -> None:
        super().__init__(approval_id, reason)
        self.approval_id = approval_id
        self.reason = reason


class GateAgain(Exception):
    """The call is approved, and the server wants to judge it once more under a new id before it runs."""

    def __init__(self, edited: JsonObject | None) -> None:
        self.edited = edited


@dataclass(frozen=True, slots=True)
class PendingCall:
    """`given` is what the runtime asked for. `judged` is what awaits approval, which an edit may have changed."""

    activity_id: str
    call_id: str
    approval_id: str
    tool: str
    given: JsonObject
    judged: JsonObject
    verdict: Verdict

    def saved(self) -> JsonObject:
        verdict = replace(self.verdict, additions=self.verdict.additions.without(["issued"]))
        return {name: getattr(self, name) for name in self.__slots__} | {"verdict": verdict.saved()}

    @classmethod
    def restored(cls, saved: JsonObject) -> "PendingCall":
        fields: JsonObject = saved | {"verdict": Verdict.restored(saved["verdict"])}
        return cls(**fields)


@dataclass(slots=True)
class Pausing:
    """What a run knows about pausing."""

    # Whether its runtime can save it.
    is_possible: bool = False
    # The calls that wait, by the runtime's own id for each.
    calls: dict[str, PendingCall] = field(default_factory=dict)
    # The runtime's ids of the calls in the history that an earlier, paused turn left unanswered.
    unanswered: list[str] = field(default_factory=list)
    # The run was resumed and nothing has run since, so another process could still take it over.
    is_uncommitted: bool = False
    # Names this stay of the run in this process, once it has been claimed or is being saved.
    token: str = ""
    # The run has left this process with no terminal event.
    is_suspended: bool = False
    # It left because another process holds it, so nothing that it began here may go on.
    is_taken_over: bool = False
    # The ids that several calls of the last reply share. A resume could not tell those calls apart.
    shared_ids: frozenset[str] = frozenset()
    # The runtime's name for the reply whose calls wait, if the chat cannot come back to it after a new prompt.
    turn_id: str | None = None

    def note_reply(self, call_ids: Iterable[str]) -> None:
        if self.is_possible:
            self.shared_ids = frozenset(call_id for call_id, count in Counter(call_ids).items() if count > 1)


def same_arguments(one: JsonObject, other: JsonObject) -> bool:
    """As text, because Python holds 1, 1.0 and True to be equal."""
    return _as_text(one) == _as_text(other)


def edited_arguments(
    args: Mapping[str, Any],
    before: JsonObject,
    after: JsonObject,
    convert: Callable[[str, Any], object] = lambda _, value: value,
) -> Mapping[str, Any]:
    """An argument that the approver left alone keeps its Python type. The others go through `convert`."""
    if same_arguments(before, after):
        return args
    untouched = {name for name in after.keys() & before.keys() if same_arguments({"": before[name]}, {"": after[name]})}
    return {name: args[name] if name in untouched and name in args else convert(name, after[name]) for name in after}


def checked_edit(
    args: Mapping[str, Any],
    before: JsonObject,
    after: JsonObject,
    validate: Callable[[Mapping[str, Any]], object] | None,
    schema: Schema | None,
    convert: Callable[[str, Any], object] | None,
) -> Mapping[str, Any]:
    """As `edited_arguments`, but it raises if the edit does not suit the tool."""
    edited = edited_arguments(args, before, after)
    if validate is not None:
        validate(edited)
    if unsuited := edit_fault(schema_as_sent(schema), before, after):
        raise TypeError(unsuited)
    return edited if convert is None else edited_arguments(args, before, after, convert)


def chat_marks(session_id: object, keys: list[str], tool: str, args: JsonObject) -> list[str]:
    """Names for this call within its chat: by session, or else by the runtime's id for a call in the history."""
    chats = [f"call {key}" for key in keys] if session_id is None else [f"session {session_id}"]
    return [json.dumps([chat, tool, _as_text(args)]) for chat in chats]


def turn_mark(turn_id: str) -> str:
    """The name under which a later turn of the chat finds the run that paused at this one."""
    return json.dumps(["turn", turn_id])


def _as_text(args: JsonObject) -> str:
    return json.dumps(args, sort_keys=True)
