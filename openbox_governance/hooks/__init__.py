"""Hooks on the libraries that tools use. They only translate: `run.operation` does the governing."""

import threading

from . import db, files, http, processes, threads
from .functions import wrap_everywhere
from .patches import Patches

_lock = threading.Lock()
_holders: set[object] = set()
_installed: list[Patches] = []


def install(holder: object) -> None:
    """Hooks belong to the process, so the first holder installs them and the last one takes them out."""
    with _lock:
        if not _installed:
            patches = Patches()
            try:
                for add_hooks in (http.install, db.install, processes.install, threads.install):
                    add_hooks(patches)
                wrap_everywhere(patches, files.wrappers() | processes.wrappers())
            except BaseException:
                patches.undo()
                raise
            _installed.append(patches)
        _holders.add(holder)


def uninstall(holder: object) -> None:
    with _lock:
        _holders.discard(holder)
        if not _holders and _installed:
            _installed.pop().undo()
