"""Describes a process that is about to start, with all that a policy on another machine needs to judge it."""

import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from .credentials import without_credentials
from .local import process_effects
from .shell import Effects
from .shell.patterns import literal, matches_of


def process_fields(
    program: str, args: list[str], cwd: str | None, env: Mapping[str, str], *, has_disk: bool = True
) -> dict[str, Any]:
    """The fields of a process span, without credentials. Of `env`, only HOME, PWD and CDPATH are read.

    Pass `has_disk=False` for a process on another machine. Then links are not resolved, and globs are unknown.
    """
    real = {"function": program, "args": args, **_surroundings(args, cwd, env, has_disk)}
    effects = process_effects(real)

    def is_same_work(words: list[str]) -> bool:
        return words == args or _outline(process_effects(real | {"args": words})) == _outline(effects)

    public, is_whole = without_credentials(args, is_same_work)
    texts = [as_text(word) for word in public]
    sent: dict[str, Any] = real | {"function": as_text(program), "args": texts}
    # The rules are told when they do not see the script as the shell will.
    if not is_whole:
        sent["args_incomplete"] = "credential"
    elif texts != public and not is_same_work(texts):
        sent["args_incomplete"] = "encoding"
    if has_disk:
        paths = {path: os.path.realpath(path) for _, path in effects.files if path and "\0" not in path}
        if resolved := [[as_text(path), as_text(target)] for path, target in paths.items() if target != path]:
            sent["resolved_paths"] = resolved
        # From the public words, because any word may be taken for a path, and a credential must not leave as one.
        if named := _named_paths(effects if public == args else process_effects(real | {"args": public})):
            sent["named_paths"] = named
    return sent | {name: as_text(sent[name]) for name in ("cwd", "logical_cwd", "home") if name in sent}


def as_text(name: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> str:
    """A name from the operating system as valid Unicode, with stray bytes escaped."""
    return os.fsencode(name).decode(sys.getfilesystemencoding(), "backslashreplace")


def _surroundings(args: list[str], cwd: str | None, env: Mapping[str, str], has_disk: bool) -> dict[str, Any]:
    """What a shell needs to find a relative path."""
    fields: dict[str, Any] = {"has_cdpath": True} if env.get("CDPATH") else {}
    if env.get("HOME") and any("~" in word or "cd" in word for word in args):
        fields["home"] = env["HOME"]
    if cwd is None or not has_disk:
        return fields | ({"cwd": cwd} if cwd else {})
    with contextlib.suppress(OSError):  # the current directory may be gone
        fields["cwd"] = os.path.realpath(cwd)
        # A shell resolves `cd ..` against PWD, which may name the directory through a symbolic link.
        if (named := env.get("PWD", "")) != fields["cwd"] and os.path.samefile(named, fields["cwd"]):
            fields["logical_cwd"] = named
    return fields


def _named_paths(effects: Effects) -> list[list[str]]:
    """For each argument that is a glob or goes through a link: its text, and then the paths that it stands for."""
    found: dict[str, list[str]] = {}
    too_many = set()
    for name in sorted({name for names in effects.paths for name in names or ()}):
        text = literal(name)
        if (matches := [name] if text == name else matches_of(name)) is None:
            too_many.add(text)
        elif (paths := [path for match in matches for path in _ends(match)]) != [os.path.normpath(name)]:
            found.setdefault(text, []).extend(paths)
    return [[as_text(each) for each in (text, *paths)] for text, paths in found.items() if text not in too_many]


def _ends(path: str) -> list[str]:
    """Where a path leads. A link is given too, because `rm` and `mv` act on the link, and `cat` on its target."""
    parent, name = os.path.split(path)
    own = [os.path.join(os.path.realpath(parent), name)] if os.path.islink(path) else []
    return [*own, os.path.realpath(path)]


def _outline(effects: Effects) -> object:
    """What is judged, apart from the text of the arguments."""
    commands = [(program and as_text(program), args and len(args)) for program, args in effects.commands]
    return commands, [(operation, path and as_text(path)) for operation, path in effects.files]
