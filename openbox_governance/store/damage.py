"""Reading records that may be damaged, for a reader who must still see the rest. `verify` reports the damage."""

import contextlib
import json
import math
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from . import records
from .compaction import names_in, whole
from .database import StoreError, Transaction, Unavailable
from .records import Record, content_digest

COLUMNS = f"{records.COLUMNS}, salt, digest"
# The year 9999, after which a time cannot be written.
_LAST_TIME = 253_402_000_000 * 10**6


@dataclass(frozen=True, slots=True)
class Salvaged(Record):
    """What can be read of a record. Whatever has the wrong type is left out, and `at` is then 0."""

    # It cannot be read whole, or its content no longer has the digest that was chained.
    is_damaged: bool


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _are_texts(value: object) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf and value < 10**300


def _is_shadow(value: object) -> bool:
    is_whole = isinstance(value, dict) and value.keys() >= {"verdict", "rule_id", "reason"}
    return isinstance(value, dict) and is_whole and all(_is_text(part) for part in value.values() if part is not None)


_FIELDS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("reason", "by", "approval_id", "previous", "file"), _is_text),
    **dict.fromkeys(("origins", "tags", "voids"), _are_texts),
    **dict.fromkeys(("tokens", "cost_usd"), _is_amount),
    **dict.fromkeys(("event", "args"), lambda value: isinstance(value, dict)),
    "policy": lambda value: _is_text(value) and value.isascii() and value.isalnum(),
    "shadow": _is_shadow,
}


def rows(tx: Transaction, sql: str, values: Sequence[object]) -> list[Any]:
    """A query's rows, even if SQLite holds text that is not UTF-8. PostgreSQL never does."""
    try:
        return tx.execute(sql, values).fetchall()
    except sqlite3.OperationalError as fault:
        cursor = tx.execute("SELECT 1")
        if "decode" not in str(fault) or not isinstance(cursor, sqlite3.Cursor):
            raise
    cursor.connection.text_factory = lambda raw: raw.decode(errors="replace")
    try:
        return tx.execute(sql, values).fetchall()
    finally:
        cursor.connection.text_factory = str


def read(tx: Transaction, where: str, values: Sequence[object]) -> list[Salvaged]:
    """The records that meet this condition, oldest first."""
    return [_salvage(row) for row in rows(tx, f"SELECT {COLUMNS} FROM records WHERE {where} ORDER BY id", values)]


def find_sound(tx: Transaction, run_id: str, event_key: str) -> Record | None:
    """As `records.find`, but None for a record that is damaged."""
    return next(
        (each for each in read(tx, "run_id = ? AND event_key = ?", (run_id, event_key)) if not each.is_damaged), None
    )


@contextlib.contextmanager
def unless_damaged() -> Iterator[None]:
    """For code that needs whole records: leave the block if it meets one that is not. A store that is down raises."""
    try:
        yield
    except Unavailable:
        raise
    except sqlite3.OperationalError as fault:  # inside a transaction, which has not yet made it a `StoreError`
        if "decode" not in str(fault):
            raise
    except (StoreError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        pass


def body_of(text: object) -> dict[str, Any]:
    """The fields of a body that can be read."""
    try:
        body = json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return {}
    fields = body.items() if isinstance(body, dict) else ()
    return {name: value for name, value in fields if name not in _FIELDS or _FIELDS[name](value)}


def _salvage(row: Sequence[Any]) -> Salvaged:
    record_id, at, run_id, key, kind, *content, link, erased_by, names, salt, digest = row
    name, verdict, rule_id, text = (value if isinstance(value, str) else None for value in content)
    has_time = isinstance(at, int) and 0 <= at < _LAST_TIME
    if erased_by is not None:
        is_sound = isinstance(erased_by, int) and all(value is None for value in content)
    else:
        is_text = text is not None and content == [name, verdict, rule_id, text]
        text = text and whole(text, run_id, key, name, names_in(names))
        is_sound = is_text and content_digest(str(salt), name, verdict, rule_id, str(text)) == digest
    is_damaged = not (is_sound and has_time and _is_text(key) and _is_text(kind))
    place = (record_id, at if has_time else 0, run_id, str(key), str(kind))
    return Salvaged(*place, name, verdict, rule_id, body_of(text), link, erased_by, is_damaged)
