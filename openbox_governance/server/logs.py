"""The server's log, as plain text or as one JSON object a line. Neither holds a key or an agent's text."""

import contextlib
import json
import logging
import sys
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime

from ..plain_text import visible

# What the command says at start. Its warnings are shown as such.
START = logging.getLogger("openbox_governance.serve")
_LOGGERS = ("openbox_governance", "uvicorn", "asyncio", "py.warnings")
_MOST_CAUSES = 8


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lead = "Warning: " if record.name == START.name and record.levelno == logging.WARNING else ""
        lines = (lead + _message(record)).split("\n")
        for kind, places in _errors(record):
            lines += [f"  {kind}", *(f"    {place}" for place in places)]
        return "\n".join(map(visible, lines))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
        }
        if errors := _errors(record):
            line["errors"] = [{"type": kind, "stack": places} for kind, places in errors]
        return json.dumps(line)


def _message(record: logging.LogRecord) -> str:
    # Below its first line, asyncio lists objects with their contents.
    return record.getMessage().partition("\n")[0] if record.name == "asyncio" else record.getMessage().rstrip()


def _errors(record: logging.LogRecord) -> list[tuple[str, list[str]]]:
    """An exception and its causes, by type and place. Their messages are left out, since they may quote an event."""
    error, found = record.exc_info[1] if record.exc_info else None, list[tuple[str, list[str]]]()
    while error is not None and len(found) < _MOST_CAUSES:
        places = [
            f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        found.append((f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins."), places))
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
    return found


@contextlib.contextmanager
def logging_as(*, is_json: bool) -> Iterator[None]:
    """Write the log to standard error while the block lasts."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if is_json else _Text())
    START.setLevel(logging.INFO)
    # Not on the root logger, which would also show what libraries keep quiet, such as the addresses that they call.
    for name in _LOGGERS:
        logging.getLogger(name).addHandler(handler)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        for name in _LOGGERS:
            logging.getLogger(name).removeHandler(handler)
