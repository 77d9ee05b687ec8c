"""Hooks on files.

They wrap functions. An audit hook could never be removed, would slow every `id()` in the process, and is told
neither the `dir_fd` of an `os.open` nor whether a call succeeded.
"""

import contextlib
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ..operations.spans import as_text
from ..run.frames import current_frame
from ..run.operation import Operation, activities_for
from .patches import Function, Wrapper

Name = str | bytes | os.PathLike[str] | os.PathLike[bytes]
"""A path in any form that the `os` module takes."""

_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_ENTRIES_PER_SPAN = 500


@dataclass(frozen=True, slots=True)
class _Work:
    """One file operation. With `whole_tree`, it also affects everything below its path."""

    operation: str
    path: str | None
    mode: str | None = None
    target: str | None = None
    whole_tree: bool = False

    def spans(self) -> Iterator[Mapping[str, object]]:
        fields: dict[str, object] = {"file_operation": self.operation, "file_mode": self.mode}
        fields["file_path"] = self.path and as_text(self.path)
        if self.target is not None:
            fields["file_target"] = as_text(self.target)
        # A rule about one file must also stop the removal of a directory above it, before anything is gone.
        below = [as_text(entry) for entry in _entries(self.path)] if self.whole_tree else []
        if not below:
            yield fields
        for start in range(0, len(below), _ENTRIES_PER_SPAN):
            yield fields | {"file_entries": below[start : start + _ENTRIES_PER_SPAN]}


def wrappers() -> dict[tuple[ModuleType, str], Wrapper]:
    described: dict[tuple[ModuleType, str], Callable[..., _Work | None]] = {
        (io, "open"): _open,
        (os, "open"): _os_open,
        (os, "symlink"): _symlink,
        (os, "link"): _link,
        (shutil, "rmtree"): _rmtree,
    }
    for names, describe in (
        ("rename replace", _rename),
        ("remove unlink rmdir", _on_path("delete", follow=False)),
        ("mkdir", _on_path("mkdir", follow=False)),
        ("mkfifo mknod", _on_path("write", follow=False)),
        ("truncate ftruncate utime", _on_path("write", follow=True)),
        ("chmod fchmod chown fchown", _on_path("chmod", follow=True)),
        ("lchmod lchown", _on_path("chmod", follow=False)),
    ):
        described |= {(os, name): describe for name in names.split()}
    return {function: _judged(describe) for function, describe in described.items()}


def _judged(describe: Callable[..., _Work | None]) -> Wrapper:
    frame = current_frame.get

    def wrapper(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            # `activities_for` makes this check too, but calling it would noticeably slow file work outside a run.
            if frame() is None:
                return original(*args, **kwargs)
            if not (activities := activities_for("file")) or (work := describe(*args, **kwargs)) is None:
                return original(*args, **kwargs)
            with contextlib.ExitStack() as spans:
                for fields in work.spans():
                    name = f"{work.operation} {fields['file_path'] or 'an unknown path'}"
                    spans.enter_context(Operation(activities, "file", name, **fields))
                return original(*args, **kwargs)

        return call

    return wrapper


def _open(file: Name | int, mode: str = "r", *rest: object, opener: object = None, **_: object) -> _Work | None:
    # A descriptor was judged when it was opened. An opener picks the real path, so its own `os.open` is judged.
    if isinstance(file, int) or opener is not None or any(map(callable, rest)):
        return None
    return _opening(resolve(file), mode)


def _os_open(path: Name, flags: int, mode: int = 0, *, dir_fd: int | None = None) -> _Work | None:
    return _opening(resolve(path, dir_fd), "w" if flags & _CHANGING else "r")


def _opening(path: str | None, mode: str) -> _Work | None:
    if path == os.devnull:  # it holds nothing, and `subprocess.DEVNULL` opens it for writing
        return None
    return _Work("read" if set(mode) <= set("rbt") else "write", path, mode)


def _on_path(operation: str, *, follow: bool) -> Callable[..., _Work]:
    def describe(path: Any = None, *_: object, fd: int | None = None, **options: Any) -> _Work:
        following = options.get("follow_symlinks", follow)
        return _Work(operation, resolve(path if fd is None else fd, options.get("dir_fd"), follow=following))

    return describe


def _rename(src: Name, dst: Name, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> _Work:
    return _pair("rename", resolve(src, src_dir_fd, follow=False), resolve(dst, dst_dir_fd, follow=False))


def _link(src: Name, dst: Name, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None, **_: object) -> _Work:
    # A hard link cannot be resolved later, so the file that gains a name is judged now.
    return _pair("link", resolve(src, src_dir_fd), resolve(dst, dst_dir_fd, follow=False))


def _pair(operation: str, path: str | None, target: str | None) -> _Work:
    return _Work(operation, target and path, target=target, whole_tree=operation == "rename")


def _symlink(src: Name, dst: Name, target_is_directory: bool = False, *, dir_fd: int | None = None) -> _Work:
    return _Work("link", resolve(dst, dir_fd, follow=False))


def _rmtree(path: Name, *_: object, dir_fd: int | None = None, **__: object) -> _Work:
    return _Work("delete", resolve(path, dir_fd, follow=False), whole_tree=True)


def resolve(path: Name | int, dir_fd: int | None = None, *, follow: bool = True) -> str | None:
    """The absolute path that a call will really touch, or None for a descriptor whose path is not known.

    Links are resolved, except for the last component when `follow` is false.
    """
    if isinstance(path, int):
        return _path_of(path)
    text = os.fsdecode(path)
    if dir_fd is not None and not os.path.isabs(text):
        if (directory := _path_of(dir_fd)) is None:
            return None
        text = os.path.join(directory, text)
    parent, name = os.path.split(text)
    if follow or name in ("", os.curdir, os.pardir):
        return os.path.realpath(text)
    return os.path.join(os.path.realpath(parent), name)


def _entries(path: str | None) -> Iterator[str]:
    """Everything below a directory, relative to it. Links are not followed."""
    if path is None or os.path.islink(path):
        return
    for parent, directories, files in os.walk(path):
        for name in (*directories, *files):
            yield os.path.join(parent, name)[len(path) :].lstrip(os.sep)


def _path_of(descriptor: int) -> str | None:
    try:
        if sys.platform == "darwin":  # pragma: no cover
            import fcntl

            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return None
