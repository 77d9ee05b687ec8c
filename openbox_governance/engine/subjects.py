"""What an approver is asked about, and what ties their answer to it."""

import json
import re
from dataclasses import dataclass
from typing import Any

from ..policy import Action
from ..protocol.detached import real_paths, work_in
from ..protocol.events import GovernanceEvent
from ..store import Store
from .actions import actions_of
from .evaluation import Evaluation

_VARIABLES = {"tool": "args", "tool_result": "result"}
# The fields that tell one piece of work from another. The other fields are read from these.
_TELLING = {
    "http": ("method", "url"),
    "db": ("statement",),
    "file": ("operation", "path"),
    "process": ("program", "args"),
}
_DIRECTORIES = ("cwd", "logical_cwd")
# With these, an argument may come from the environment or the tool's input, and not from the script's text.
_FROM_OUTSIDE = re.compile(r"[$`~]")


@dataclass(frozen=True, slots=True)
class Subject:
    """`opaque` names the types of the arguments that rules and approvers saw only a label for, such as `<Order>`.

    `unknown` names the fields of work inside a tool that nobody saw, such as `process.program`.
    """

    event: str
    args: dict[str, Any]
    fingerprint: str
    opaque: tuple[str, ...]
    unknown: tuple[str, ...]


def fingerprint(store: Store, event: str, tool: str, args: object) -> str:
    """What binds an approval to one call and its exact arguments."""
    return store.tag("call", event, tool, json.dumps(args, sort_keys=True))


def for_grant(store: Store, call: str, classes: str | None) -> str:
    """A call's fingerprint, bound also to the classes of its arguments if it has any dataclasses or models."""
    return store.tag("call of classes", call, classes) if classes else call


def subject_of(evaluation: Evaluation) -> Subject:
    event, actions = evaluation.event, evaluation.actions()
    if event.kind == "prompt":
        actions = actions[1:]  # the first is about its run
    about = actions[0].event if actions else event.kind
    if about == "tool" and (work := work_in(event)):
        # The same arguments do other work in another directory, or once a link has been changed.
        args = _shown(about, actions[:1])
        call = fingerprint(evaluation.facts.store, about, str(event.name), [args, work])
        if paths := real_paths(args, work):
            args = args | {"real_paths": paths}
        return Subject(about, args, call, opaque_types(event), _unknown(event, actions))
    args = _shown(about, actions) if actions else {}
    if about == "process":
        args = args | _directories(event)
    if reasons := list(dict.fromkeys(action.why_unknown for action in actions if _lacks_shown(action))):
        args = args | {"unknown": reasons}
    call = fingerprint(evaluation.facts.store, about, str(event.name), args)
    return Subject(about, args, call, opaque_types(event), _unknown(event, actions))


def _lacks_shown(action: Action) -> bool:
    return bool(action.why_unknown) and any(name not in action.values[action.event] for name in _TELLING[action.event])


def opaque_types(event: GovernanceEvent) -> tuple[str, ...]:
    return tuple(name for name in event.additions.opaque or () if name.isprintable())


def unknown_fields(event: GovernanceEvent) -> tuple[str, ...]:
    return _unknown(event, actions_of(event, {}))


def _unknown(event: GovernanceEvent, actions: list[Action]) -> tuple[str, ...]:
    missing = {
        f"{action.event}.{name}"
        for action in actions
        for name in _TELLING.get(action.event, ())
        if name not in action.values[action.event]
    }
    if commands := [action.values["process"] for action in actions if action.event == "process"]:
        if missing == {"process.args"} and _follow_from_the_text(commands):
            missing.clear()
        if "cwd" not in _directories(event):
            missing.add("cwd")
    return tuple(sorted(missing))


def _follow_from_the_text(commands: list[dict[str, Any]]) -> bool:
    """Whether the unknown arguments depend only on the script as shown and on the files there, as `*.py` does."""
    words = commands[0].get("args")
    is_plain = words is not None and not any(map(_FROM_OUTSIDE.search, words))
    return is_plain and all(command["program"] != "xargs" for command in commands)


def _directories(event: GovernanceEvent) -> dict[str, str]:
    return {name: span[name] for span in work_in(event) for name in _DIRECTORIES if isinstance(span.get(name), str)}


def _shown(event: str, actions: list[Action]) -> dict[str, Any]:
    if event in ("prompt", "model"):
        return {name: actions[0].values.get(name) for name in ("prompt", "model")}
    # One piece of work can be several events: a shell script starts programs and writes files.
    views: dict[str, list[Any]] = {}
    for action in actions:
        variable = _VARIABLES.get(action.event, action.event)
        value = action.values[variable]
        if variable == "process":
            # Any word may be taken for a path, and a password is only recognised, and masked, among the arguments.
            value = {name: each for name, each in value.items() if name not in ("paths", "line")}
        views.setdefault(variable, []).append(value)
    shown = {variable: found[0] if len(found) == 1 else found for variable, found in views.items()}
    first = next(iter(shown.values()))
    return first if len(actions) == 1 and isinstance(first, dict) and event != "tool_result" else shown
