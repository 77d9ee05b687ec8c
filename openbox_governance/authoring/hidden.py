"""The parts of a recorded value that the record does not hold."""

import math
from typing import Any

from ..operations.shell.options import SHELLS
from ..policy import Action
from ..policy.redaction import PLACEHOLDER

Path = tuple[str, ...]
UNKNOWN = math.nan
"""No JSON value is NaN, and a condition fails when it compares one. So one that still answers did not need it."""
SCRIPT_EVENTS = ("process", "file")


def first_mask(text: str) -> int | None:
    found = PLACEHOLDER.search(text)
    return found.start() if found else None


def masks_host(url: Any) -> bool:
    return first_mask("/".join(str(url).split("/")[:3])) is not None


def masks_script(actions: list[Action]) -> bool:
    """Whether these come from a script with a placeholder in it. Then they are not what the script did.

    To a shell a placeholder is two redirections, and the text that it stands for may have been syntax too.
    """
    commands = [action.values["process"] for action in actions if action.event == "process"]
    has_shell = any(command.get("program") in SHELLS for command in commands)
    return has_shell and any(map(PLACEHOLDER.search, commands[0].get("args", ())))


def unknown_where_hidden(value: Any, found: list[Path], path: Path = ()) -> Any:
    """A copy with `UNKNOWN` for what is masked. `found` gets each such place; a list's items have the list's."""
    if isinstance(value, list):
        return [unknown_where_hidden(item, found, path) for item in value]
    if isinstance(value, dict) and not any(map(PLACEHOLDER.search, value)):
        return {key: unknown_where_hidden(item, found, (*path, key)) for key, item in value.items()}
    if value is UNKNOWN or isinstance(value, dict) or (isinstance(value, str) and PLACEHOLDER.search(value)):
        found.append(path)
        return UNKNOWN
    return value
