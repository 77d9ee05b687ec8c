"""The path that a file call will really touch."""

import os
import sys
from collections.abc import Iterator
from typing import Any


def resolve(path: Any, dir_fd: int | None = None, *, follow: bool = True) -> str | None:
    """Absolute, with links resolved; a link at the end only if `follow`. None if a descriptor has no known path."""
    if isinstance(path, int):
        return _behind(path)
    text = os.fsdecode(path)
    if dir_fd is not None and not os.path.isabs(text):
        if (directory := _behind(dir_fd)) is None:
            return None
        text = os.path.join(directory, text)
    parent, name = os.path.split(text)
    if follow or name in ("", os.curdir, os.pardir):
        return os.path.realpath(text)
    return os.path.join(os.path.realpath(parent), name)


def entries(path: str | None) -> Iterator[str]:
    """Everything below a directory, relative to it. Links are not followed."""
    if path is None or os.path.islink(path):
        return
    for parent, directories, files in os.walk(path):
        for name in (*directories, *files):
            yield os.path.join(parent, name)[len(path) :].lstrip(os.sep)


def as_text(name: Any) -> str:
    """A name from the operating system as valid Unicode, with stray bytes escaped."""
    return os.fsencode(name).decode(sys.getfilesystemencoding(), "backslashreplace")


def _behind(descriptor: int) -> str | None:
    try:
        if sys.platform == "darwin":  # pragma: no cover
            import fcntl

            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return None
