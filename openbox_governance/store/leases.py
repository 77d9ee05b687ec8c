"""Which process holds a run, and whether it still lives."""

import functools
import os
from pathlib import Path

# How long a run may be silent when we cannot see its process. A wait for approval is not silence.
LEASE_SECONDS = 3600.0
# The holder of a run that belongs to no process, and so never lapses.
DETACHED = "detached"


def this_process() -> str:
    return _name(os.getpid())


def is_alive(holder: str | None) -> bool | None:
    """None when that cannot be told from here: another machine or container, or a system with no /proc."""
    machine, _, process = (holder or "").partition(" ")
    if not machine or machine != this_machine():
        return None
    pid, _, born = process.partition(" ")
    try:
        os.kill(int(pid), 0)
        return _born(int(pid)) == born
    except ProcessLookupError:
        return False
    except OSError:
        return None


def pid_of(holder: str) -> str:
    return holder.split(" ")[1]


@functools.cache
def _name(pid: int) -> str:
    machine = this_machine()
    return f"{machine} {pid} {_born(pid) if machine else ''}"


@functools.cache
def this_machine() -> str:
    """What the name of each process that can be seen from here starts with. Empty if none can."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return ""


def _born(pid: int) -> str:
    """The start time tells a process from a later one with its id."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return "dead" if fields[0] in (b"Z", b"X") else fields[19].decode()
