"""What conditions see of file and process work."""

import ntpath
import posixpath
from collections.abc import Iterator, Mapping
from typing import TypeGuard

from .shell import Effects, effects_of
from .shell.patterns import literal

_OPERATIONS = ("read", "write", "delete", "rename", "mkdir", "link", "chmod")
WHY_UNKNOWN = "why_unknown"
"""The key of the sentence that explains why a view lacks a field."""
IS_ALTERNATIVE = "is_alternative"
"""Marks a view that may happen instead of the one before it, and never in addition to it."""
IS_UNCOUNTED = "is_uncounted"
"""Marks a view that may stand for any number of files."""
NOTES = (WHY_UNKNOWN, IS_ALTERNATIVE, IS_UNCOUNTED)
"""The keys of a view that are for the engine, and hidden from conditions."""
_ARGUMENTS_UNKNOWN = "An argument is only known when the command runs. Write it out in full."
_PATHS_UNKNOWN = "An argument may be a path, and where it leads is only known when the command runs. Write it in full."
_NOT_TEXT = "A name or a path in the script has a byte that is not UTF-8, and cannot be judged. Use another name."
_SECRET_REMOVED = "A part of the script looks like a credential, and was not sent to be judged. Pass it in a variable."


def file_views(span: Mapping[str, object]) -> list[dict[str, object]]:
    """One view for the path, one for a target, and one for everything below either."""
    roots = [span.get("file_path")]
    if span.get("file_target") is not None:
        roots.append(span["file_target"])
    paths = [_absolute(root) for root in roots]
    if isinstance(below := span.get("file_entries"), list):
        paths += [_absolute(f"{root}/{entry}") for root in paths if root for entry in below]
    operation = _file_operation(span)
    return [_known(operation=operation, path=path) for path in paths]


def process_views(span: Mapping[str, object]) -> list[tuple[str, dict[str, object]]]:
    """A `process` view for the program and for each that it starts, then a `file` view for each redirection."""
    effects = process_effects(span)
    if cause := span.get("args_incomplete"):
        effects = effects.and_anything(_NOT_TEXT if cause == "encoding" else _SECRET_REMOVED)
    pairs = span.get("resolved_paths")
    resolved = dict(pair for pair in pairs if _is_texts(pair) and len(pair) == 2) if isinstance(pairs, list) else {}
    rows = span.get("named_paths")
    named = {row[0]: row[1:] for row in rows if _is_texts(row) and row[1:]} if isinstance(rows, list) else {}
    views = []
    for at, ((program, args), names) in enumerate(zip(effects.commands, effects.paths, strict=True)):
        why = effects.why_unknown if not program else _ARGUMENTS_UNKNOWN if args is None else _PATHS_UNKNOWN
        view = _explained(why, program=program, args=args, paths=_paths(names, named))
        views.append(("process", view | _known(line=effects.lines.get(at))))
    return views + [("file", view) for view in _redirection_views(effects, resolved)]


def _paths(names: list[str] | None, named: Mapping[str, list[str]]) -> list[str] | None:
    """`named` holds what the sender found on its disk. A glob that it did not expand is unknown."""
    if names is None or any(literal(name) not in named for name in names if literal(name) != name):
        return None
    paths = [_absolute(path) for name in names for path in named.get(literal(name), [name])]
    return None if None in paths else list(dict.fromkeys(filter(None, paths)))


def _redirection_views(effects: Effects, resolved: Mapping[str, str]) -> Iterator[dict[str, object]]:
    """A view for each path that a redirection may have. A file that is certain to be the same is given once."""
    given: set[tuple[str, str | None]] = set()
    for opening in effects.openings:
        found = {_absolute(path and resolved.get(path, path)) for path in opening.paths} - {"/dev/null"}
        # One that runs again may open each of its paths in turn. Any other opens only one of them.
        is_each = opening.repeats or (len(found) == 1 and None not in found)
        for index, path in enumerate(sorted(found, key=str)):
            view = _explained(opening.why_unknown, operation=opening.operation, path=path)
            if not is_each:
                yield view | ({IS_ALTERNATIVE: True} if index else {})
            elif (opening.operation, path) not in given:
                given.add((opening.operation, path))
                yield view | ({IS_UNCOUNTED: True} if path is None else {})


def process_effects(span: Mapping[str, object]) -> Effects:
    """What a process span leads to. Its sender uses this too, to find the paths that it must resolve."""
    program, args = span.get("function"), span.get("args")
    names = (span.get("cwd"), span.get("logical_cwd"))
    directories = [name for name in names if isinstance(name, str) and name.startswith("/")]
    return effects_of(
        program if isinstance(program, str) else "",
        args if _is_texts(args) else None,
        directories,
        has_cdpath=bool(span.get("has_cdpath")),
        home=home if isinstance(home := span.get("home"), str) and home.startswith("/") else None,
    )


def _is_texts(value: object) -> TypeGuard[list[str]]:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _file_operation(span: Mapping[str, object]) -> str | None:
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


def _explained(why: str, **fields: object) -> dict[str, object]:
    return _known(**fields) | ({WHY_UNKNOWN: why} if why and None in fields.values() else {})


def _known(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
