"""The terminal on standard input, and who sits at it.

It is read by descriptor: a thread blocked in `sys.stdin` could not be told to stop, and would hold its lock at exit.
"""

import getpass
import os
import select
import sys
from collections.abc import Callable
from contextlib import suppress

_PULSE_SECONDS = 0.2


def os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def find() -> int | None:
    """The terminal's descriptor, if this process may read from it."""
    try:
        descriptor = sys.stdin.fileno()
    except (AttributeError, OSError, ValueError):
        return None
    if os.name != "posix" or not os.isatty(descriptor):
        return None
    with suppress(OSError):  # it need not be the controlling terminal
        if os.tcgetpgrp(descriptor) != os.getpgrp():
            return None  # the system stops a background job that reads
    return descriptor


def discard_typed(descriptor: int) -> None:
    import termios

    termios.tcflush(descriptor, termios.TCIFLUSH)


def read_line(descriptor: int, wanted: Callable[[], bool]) -> str | None:
    """A line, or None once it is not `wanted` any more. Raises EOFError when the input ends."""
    typed = b""
    while wanted():
        if select.select([descriptor], [], [], _PULSE_SECONDS)[0]:
            if not (key := os.read(descriptor, 1)):
                raise EOFError
            if key in b"\r\n":
                return typed.decode(errors="replace")
            typed += key
    return None
