"""What lies in the outbox on disk and is not on its way: events that were set aside, and those of other agents."""

import contextlib
import fcntl
import logging
import os
import time
from collections.abc import Collection
from pathlib import Path

from ..blocking import own_work
from .journal_files import REFUSED, listed, process_folders

log = logging.getLogger("openbox_governance")

# They hold real values, and no erasure reaches them.
KEPT_ASIDE_DAYS = 7


def delete_old_refused(root: Path) -> None:
    before, deleted = time.time() - KEPT_ASIDE_DAYS * 86400, 0
    with own_work():
        for folder in (each for home in listed(root) for each in listed(home / REFUSED)):
            with contextlib.suppress(OSError):  # another process is at it too
                old = [path for path in listed(folder) if path.stat().st_mtime < before]
                for path in old:
                    path.unlink()
                    deleted += 1
                if old and not listed(folder):
                    folder.rmdir()
    if deleted:
        log.warning(
            "Events in %s that were set aside %d days ago, and are now deleted: %d.", root, KEPT_ASIDE_DAYS, deleted
        )


def warn_of_stranded(root: Path, ours: Collection[Path] = ()) -> None:
    """`ours` are the keys' folders from which this process delivers."""
    with own_work():
        count = sum(_left_in(folder) for home in listed(root) if home not in ours for folder in process_folders(home))
    if count:
        log.warning(
            "Events that an earlier process left in %s, which this one will not deliver: %d. Their calls are missing "
            'from the record until an agent starts with decide="local", this store, and their api_url and key name.',
            root,
            count,
        )


def _left_in(folder: Path) -> int:
    """None count while a live process holds the folder."""
    if not (count := sum(path.name.isdigit() for path in listed(folder))):
        return 0
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        finally:
            os.close(descriptor)
    except OSError:
        return 0
    return count
