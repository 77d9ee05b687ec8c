"""Reading an export back from its file."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .filters import AuditError


def read_rows(path: Path) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Each line's number and its row, which is None if the line is not one JSON object. Blank lines are passed over."""
    try:
        with path.open("rb") as raw:
            encoding = json.detect_encoding(raw.peek(4)[:4])
            for number, line in enumerate(io.TextIOWrapper(raw, encoding), 1):
                if line.strip():
                    yield number, _row_in(line)
    except OSError as fault:
        raise AuditError(f"{path} cannot be read: {fault.strerror}.") from None
    except UnicodeError:
        raise AuditError(f"{path} is not Unicode text. Give the JSON Lines that `audit export` wrote.") from None


def _row_in(line: str) -> dict[str, Any] | None:
    try:
        row = json.loads(line, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two fields with one name, another reader might take the one that was not checked."""
    if len(fields := dict(pairs)) != len(pairs):
        raise ValueError("a field is given twice")
    return fields
