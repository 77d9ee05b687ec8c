"""Progress on standard error, for work that can take long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1.0
_LOG_SECONDS = 5.0


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Nothing for quick work. Then a bar at a terminal, or else a line every few seconds."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    task, due = bar.add_task(doing), time.monotonic() + _QUIET_SECONDS

    def report(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        if bar.console.is_terminal:
            bar.update(task, completed=done, total=total)
            bar.start()
        else:
            print(f"{doing}: {done:,} of {total:,}", file=sys.stderr)
            due = time.monotonic() + _LOG_SECONDS

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
