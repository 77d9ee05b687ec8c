"""The one guard that keeps an observer's faults out of the host. Gates never use it."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator

log = logging.getLogger("openbox_governance")

_faults: Counter[str] = Counter()


@contextlib.contextmanager
def contained(who: str, kind: type[BaseException] = Exception) -> Iterator[None]:
    try:
        yield
    except kind as fault:
        _faults[who] += 1
        count = _faults[who]
        # At 1, 2, 4, 8…, and without the message, which may repeat something that was masked.
        if count & (count - 1) == 0:
            log.warning("%s raised %s (%d so far). The run is not affected.", who, type(fault).__name__, count)
