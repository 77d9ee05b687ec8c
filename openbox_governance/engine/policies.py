"""A policy that follows its file."""

import logging
import os
import signal
import sys
import time
import weakref
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ..deadlines import before_waiting, yielding_lock
from ..policy import Policy, PolicyError, load_policy, load_policy_text
from ..policy.layers import refuse_agents_ids
from ..policy.lint import silent_misses
from ..policy.source import read_source

log = logging.getLogger("openbox_governance")

# A half-written file can be a valid policy with rules missing, so a change must hold still this long.
STILL_SECONDS = 0.5
# A program that keeps the file open may be stalled in the middle of it, or may never close it.
OPEN_SECONDS = 30.0
# At start there is no older policy to use meanwhile, so the wait for such a program is short.
_OPEN_AT_START_SECONDS = 2.0
# How long callers wait for a file whose text changes again and again.
_CHANGING_SECONDS = 5.0
_PAUSE_SECONDS = 0.05

_live: weakref.WeakSet["LivePolicy"] = weakref.WeakSet()


class _Version(NamedTuple):
    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    def age(self) -> float:
        return abs(time.time() - max(self.modified_ns, self.changed_ns) / 1e9)


_UNFINISHED = _Version(-1, -1, -1, -1)


class Loaded(NamedTuple):
    """The policy in force, and why the file as it now stands is not, if that is so."""

    policy: Policy
    fault: str | None = None


class LivePolicy:
    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any], under: Collection[str] = ()) -> None:
        """A base policy lies `under` the files of the agents with these key names."""
        self._under = under
        self.path = None if isinstance(source, Mapping) else os.path.abspath(os.path.expanduser(source))
        while (seen := self._look()) and seen.age() < _OPEN_AT_START_SECONDS and self._is_being_written():
            time.sleep(_PAUSE_SECONDS)
        self._seen: _Version | None = seen
        self.state = Loaded(self._checked(load_policy(source)))
        self._lock = yielding_lock()
        self._warned = False
        _live.add(self)

    def current(self) -> Policy:
        """Costs one `stat`. After a change every caller waits for the reload, so none is judged by the old rules."""
        if self.path is not None and self._look() != self._seen:
            before_waiting(_CHANGING_SECONDS)
            with self._lock:
                self._reload(self.path)
        return self.state.policy

    @property
    def loaded(self) -> Policy:
        """As it was last read, for advice that must not wait."""
        return self.state.policy

    def _reload(self, path: str) -> None:
        """Wait until the file's text holds still, and load it. A file may be replaced often with the same text."""
        deadline = time.monotonic() + _CHANGING_SECONDS
        while (seen := self._look()) != self._seen:
            text = _read(path)
            if text == self.state.policy.text:
                self._set_fault(None)
                self._seen, self._warned = seen, False
                return
            # The short pause is for a file server whose clock makes a new file look old.
            time.sleep(max(STILL_SECONDS - seen.age() if seen else 0, _PAUSE_SECONDS * (not self._warned)))
            if seen and seen.age() < OPEN_SECONDS and self._is_being_written():
                self._keep_waiting("is still open for writing")
                return
            if _read(path) == text:
                self._load(path, text)
                self._seen, self._warned = seen, False
                return
            if self._warned or time.monotonic() > deadline:
                self._keep_waiting("keeps changing")
                return

    def _load(self, path: str, text: str | None) -> None:
        try:
            self.state = Loaded(self._checked(load_policy(path) if text is None else load_policy_text(text, path)))
        except PolicyError as fault:
            log.warning("The changed policy was not loaded, and the old one stays in force: %s", fault)
            self._set_fault(str(fault))

    def _checked(self, policy: Policy) -> Policy:
        refuse_agents_ids(policy, self._under)
        for warning in silent_misses(policy):
            log.warning("%s", warning)
        return policy

    def _set_fault(self, fault: str | None) -> None:
        if fault != self.state.fault:
            self.state = Loaded(self.state.policy, fault)

    def _keep_waiting(self, why: str) -> None:
        if not self._warned:
            log.warning("%s %s, so the old policy stays in force until it is finished.", self.path, why)
            self._set_fault(f"{self.path} {why}. Finish writing it, or move a whole file into its place.")
        self._seen, self._warned = _UNFINISHED, True

    def _look(self) -> _Version | None:
        if self.path is None:
            return None
        try:
            found = os.stat(self.path)
        except (OSError, ValueError):
            return None
        return _Version(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)

    def _is_being_written(self) -> bool:
        """Linux refuses a read lease on a file that is open for writing. Only the file's owner may ask for one."""
        if sys.platform != "linux" or self.path is None or not os.path.isfile(self.path):
            return False
        import fcntl

        try:
            with open(self.path, "rb") as file:
                # A writer that arrives during the lease sends us a signal, and the default one would end the process.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as fault:
            return isinstance(fault, BlockingIOError)
        return False


def _read(path: str) -> str | None:
    try:
        return read_source(path)[1]
    except PolicyError:
        return None


def _after_fork() -> None:
    for live in _live:
        live._lock = yielding_lock()  # the thread that held it is not in the child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
