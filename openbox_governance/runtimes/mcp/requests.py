"""Which `tools/call` requests can be judged, and what of them goes to the server."""

import copy
import json

from .messages import Json, object_at

NO_TASKS = "The governing proxy cannot screen a result that comes later, as a task's does. Call the tool directly."

_FIELDS = ("name", "arguments", "task", "requestState", "inputResponses", "_meta")


def fault_in(params: Json) -> str | None:
    """Why the server might run something other than what the gate would see."""
    if not isinstance(params.get("name"), str) or not params["name"]:
        return '"name" must be the name of a tool.'
    if not isinstance(params.get("arguments"), dict | None):
        return '"arguments" must be an object.'
    if params.get("task") is not None:
        return NO_TASKS
    for key in params.keys() - _FIELDS:
        # Some JSON readers, such as Go's, match a field in any case.
        if _folded(key) in map(_folded, _FIELDS):
            return f'A server could take "{key}" for another field. Leave it out.'
    try:
        json.dumps(params.get("arguments"), allow_nan=False)
    except ValueError:
        return '"arguments" holds a number that is not finite.'
    return None


def forwarded(params: Json, args: Json, state: object) -> Json:
    """The client's request with the arguments that passed the gate, and the server's own `requestState`."""
    sent = copy.deepcopy({key: value for key, value in params.items() if key != "requestState"})
    if args or sent.get("arguments"):
        sent["arguments"] = args
    if state is not None:
        sent["requestState"] = state
    # A server that is not offered tasks gives its result at once.
    offered = object_at(sent, "_meta", "io.modelcontextprotocol/clientCapabilities", "extensions")
    offered.pop("io.modelcontextprotocol/tasks", None)
    return sent


def _folded(key: str) -> str:
    return key.casefold().replace("_", "").replace("-", "")
