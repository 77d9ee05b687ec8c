"""What an approver is asked about, and what ties their answer to it."""

import json
from dataclasses import dataclass
from typing import Any

from ..policy import Action
from ..store import Store
from .incoming import Incoming
from .judging import Judging

_VARIABLES = {"tool": "args", "tool_result": "result"}


@dataclass(frozen=True, slots=True)
class Subject:
    """`opaque` names the types of the arguments that rules and approvers saw only a label for, such as `<Order>`."""

    event: str
    args: dict[str, Any]
    fingerprint: str
    opaque: tuple[str, ...]


def fingerprint(store: Store, event: str, tool: str, args: Any) -> str:
    """What binds an approval to one call and its exact arguments."""
    return store.tag("call", event, tool, json.dumps(args, sort_keys=True))


def for_grant(store: Store, call: str, classes: object) -> str:
    """A call's fingerprint, bound also to the classes of its arguments if it has any dataclasses or models."""
    return store.tag("call of classes", call, classes) if isinstance(classes, str) else call


def subject_of(judging: Judging) -> Subject:
    incoming, actions = judging.incoming, judging.actions()
    event = actions[0].event if actions else incoming.kind
    args = _shown(event, actions) if actions else {}
    call = fingerprint(judging.family.store, event, str(incoming.name), args)
    return Subject(event, args, call, opaque_types(incoming))


def opaque_types(incoming: Incoming) -> tuple[str, ...]:
    names = incoming.metadata.get("opaque")
    return tuple(name for name in map(str, names) if name.isprintable()) if isinstance(names, list) else ()


def _shown(event: str, actions: list[Action]) -> dict[str, Any]:
    if event in ("prompt", "model"):
        return {name: actions[0].values.get(name) for name in ("prompt", "model")}
    # One piece of work can be several events: a shell script starts programs and writes files.
    views: dict[str, list[Any]] = {}
    for action in actions:
        variable = _VARIABLES.get(action.event, action.event)
        views.setdefault(variable, []).append(action.values[variable])
    shown = {variable: found[0] if len(found) == 1 else found for variable, found in views.items()}
    first = next(iter(shown.values()))
    return first if len(actions) == 1 and isinstance(first, dict) and event != "tool_result" else shown
