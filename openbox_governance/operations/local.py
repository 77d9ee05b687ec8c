"""What conditions see of file and process work."""

import ntpath
import posixpath
import re
from collections.abc import Mapping
from typing import Any

from .shell import commands_in

_OPERATIONS = ("read", "write", "delete", "rename", "mkdir", "link", "chmod")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash"})
_SCRIPT_FLAG = re.compile(r"-[A-Za-z]*c[A-Za-z]*")
_DEEPEST_SHELL = 8


def file_views(span: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One view for the path, one for a target, and one for everything below either."""
    roots = [span.get("file_path")]
    if span.get("file_target") is not None:
        roots.append(span["file_target"])
    paths = [_absolute(root) for root in roots]
    if isinstance(below := span.get("file_entries"), list):
        paths += [_absolute(f"{root}/{entry}") for root in paths if root for entry in below]
    operation = _file_operation(span)
    return [_known(operation=operation, path=path) for path in paths]


def process_views(span: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One view for the program and, if it is a shell, one for each command of its script."""
    program, args = span.get("function"), span.get("args")
    if not (isinstance(args, list) and all(isinstance(word, str) for word in args)):
        args = None
    return _command_views(program if isinstance(program, str) else "", args, _DEEPEST_SHELL)


def _command_views(program: str, args: list[str] | None, depth: int) -> list[dict[str, Any]]:
    name = ntpath.basename(program)
    views = [_known(program=name or None, args=args)]
    if name in _SHELLS:
        for words in [None] if args is None or not depth else commands_in(_script(args)):
            views += [{}] if words is None else _command_views(words[0], words[1:], depth - 1)
    return views


def _script(args: list[str]) -> str:
    """The first word after `-c` that is neither an option nor an option's value."""
    flagged = False
    for before, word in zip(["", *args], args, strict=False):
        if word.startswith(("-", "+")):
            flagged = flagged or bool(_SCRIPT_FLAG.fullmatch(word))
        elif flagged and not re.fullmatch(r"[-+][A-Za-z]*[oO]", before):
            return word
    return ""


def _file_operation(span: Mapping[str, Any]) -> str | None:
    if (operation := span.get("file_operation")) in _OPERATIONS:
        return str(operation)
    # Other OpenBox SDKs name the method that was called.
    if operation in ("open", "close", "readline", "readlines", "writelines", None):
        mode = span.get("file_mode")
        if isinstance(mode, str) and mode:
            return "read" if set(mode) <= set("rbt") else "write"
    return None


def _absolute(path: object) -> str | None:
    """A relative path is unknown: it depends on a directory that only its sender has."""
    if not isinstance(path, str):
        return None
    if path.startswith("/"):
        return posixpath.normpath("/" + path.lstrip("/"))
    return ntpath.normpath(path) if ntpath.isabs(path) else None


def _known(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
