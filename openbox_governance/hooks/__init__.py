"""Hooks on the libraries that tools use. They only translate: `run.operation` does the governing."""

import importlib
import threading

from .patches import Patches

_MODULES = ("http", "db", "files", "processes", "threads")

_lock = threading.Lock()
_holders: set[object] = set()
_installed: list[Patches] = []


def hold(holder: object) -> None:
    """Hooks belong to the process, so the first holder installs them and the last one takes them out."""
    with _lock:
        if not _installed:
            patches = Patches()
            try:
                for name in _MODULES:
                    importlib.import_module(f".{name}", __name__).install(patches)
            except BaseException:
                patches.undo()
                raise
            _installed.append(patches)
        _holders.add(holder)


def release(holder: object) -> None:
    with _lock:
        _holders.discard(holder)
        if not _holders and _installed:
            _installed.pop().undo()
