"""Braces, globs and `~`: the forms that a word takes, and the files that a glob matches."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from .commands import WILD

HOME = f"{WILD}~"
EVERY_DEPTH = f"{WILD}*" * 3
"""A part of a glob that stands for a directory and all below it, hidden ones too, as `find` sees them."""
_MOST_FORMS = 64
_MOST_MATCHES = 1000
_MOST_ENTRIES = 50_000
_BRACES = re.compile(r"\0\{((?:[^\0]|\0[^{}])*?\0,(?:[^\0]|\0[^{}])*?)\0\}")
# Shells disagree about these brackets, or read them by the locale. A range in braces is not worked out either.
_UNREAD = re.compile(r"\[(?:[^]]*(?:\[[:=.]|$)|\^)|\{[^}]*\.\.")
# In zsh, and in bash with globstar, `**/` is any number of directories.
_DEEP = (f"{WILD}*" * 2, EVERY_DEPTH)
_LONGEST = 1024


def forms_of(parts: list[tuple[str, bool]], *, is_bash: bool) -> tuple[str, ...]:
    """What a word becomes once its braces are expanded, or nothing if that cannot be told.

    Each part is a text and whether it is unquoted. In a form, `WILD` stands before each character that is special.
    """
    if sum(len(text) for text, _ in parts) > _LONGEST or any(bare and _UNREAD.search(text) for text, bare in parts):
        return ()
    marked = "".join(re.sub(r"[*?[{},~]", f"{WILD}\\g<0>", text) if bare else text for text, bare in parts)
    waiting, forms = [marked], [] if is_bash or not _BRACES.search(marked) else [marked]  # dash has no braces
    while waiting:
        if braces := _BRACES.search(form := waiting.pop(0)):
            waiting += [form[: braces.start()] + each + form[braces.end() :] for each in braces[1].split(f"{WILD},")]
        else:
            forms.append(form)
        if len(waiting) + len(forms) > _MOST_FORMS:
            return ()
    return tuple(re.sub(r"\0(?=[{},])|(?<=[^=])\0(?=~)", "", form) for form in forms)


def at_home(form: str, home: str | None) -> str | None:
    """The form with the home directory in the place of `~`. Another user's home is unknown."""
    if not form.startswith(HOME):
        return form.replace(HOME, "~")
    rest = form.removeprefix(HOME)
    return home + rest.replace(HOME, "~") if home and rest[:1] in ("", "/") else None


def literal(form: str) -> str:
    return form.replace(WILD, "")


def matches_of(glob: str) -> list[str] | None:
    """The files that an absolute glob matches on this machine, or None if there are too many to look through."""
    found, entries = ["/"], iter(range(_MOST_ENTRIES))
    segments = glob.split("/")
    try:
        for index, segment in enumerate(segments, 1):
            if literal(segment) == segment:
                found = [os.path.join(each, segment) for each in found]
                continue
            has_hidden = EVERY_DEPTH in segments[:index]
            below = [path for each in found for path in _matching(each, segment, entries, has_hidden)]
            found = below + found if segment in _DEEP and index < len(segments) else below
    except OverflowError:
        return None
    found = sorted(filter(os.path.lexists, found))
    # `xargs` may split such a name into the names of other files.
    if EVERY_DEPTH in glob and any(re.search(r"""[\s'"\\]""", path[glob.index(WILD) - 1 :]) for path in found):
        return None
    return None if len(found) > _MOST_MATCHES else found or [literal(glob)]


def _matching(directory: str, segment: str, entries: Iterator[int], has_hidden: bool) -> Iterator[str]:
    pattern = re.sub(r"\0(.)|([*?[])", lambda found: found[1] or f"[{found[2]}]", segment)
    try:
        names = os.listdir(directory)
    except OSError:
        return
    for name in names if has_hidden else [*names, ".", ".."]:
        if next(entries, None) is None:
            raise OverflowError
        if fnmatchcase(name, pattern) and (has_hidden or segment.startswith(".") or not name.startswith(".")):
            yield (path := os.path.join(directory, name))
            if segment in _DEEP and not os.path.islink(path):
                yield from _matching(path, segment, entries, has_hidden)
