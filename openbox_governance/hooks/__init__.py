"""Hooks on the libraries that tools use. They only translate: `run.operation` does the governing."""

import threading

from . import db, files, http, processes, threads
from .patches import Patches, wrap_everywhere

_lock = threading.Lock()
_owners: set[object] = set()
_installed: list[Patches] = []


def install(owner: object) -> None:
    """Install the hooks for `owner`. They are process-wide, so they stay until their last owner uninstalls."""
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
        _owners.add(owner)


def uninstall(owner: object) -> None:
    with _lock:
        _owners.discard(owner)
        if not _owners and _installed:
            _installed.pop().undo()
