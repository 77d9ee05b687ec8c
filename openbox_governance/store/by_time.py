"""The few records in which a person decided or a rule stepped in, newest first, across all lanes.

Each kind has a partial index, so allowed calls neither write to it nor slow a search down.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .database import Transaction
from .records import COLUMNS

_HAS_SHADOW = """body LIKE '%"shadow":{%'"""
_NEWEST_FIRST = "at >= ? AND (at, id) < (?, ?) ORDER BY at DESC, id DESC LIMIT ?"


class Position(NamedTuple):
    """A record's place in the order of time."""

    at: int
    id: int


class Intervention(NamedTuple):
    """A record whose verdict is not allow, or that may hold a shadow verdict. Only its body can tell if it does."""

    at: int
    id: int
    run_id: str
    event_key: str
    kind: str
    verdict: str | None
    rule_id: str | None
    may_have_shadow: bool


def decisions(tx: Transaction, verdicts: Sequence[str], since: int, before: Position, limit: int) -> list[Position]:
    """The votes and expiries that have one of these verdicts."""
    indexed = "(verdict = 'voted' OR verdict = 'approved' OR verdict = 'rejected' OR verdict = 'expired')"
    wanted = f"verdict IN ({', '.join('?' * len(verdicts))})"
    sql = f"SELECT at, id FROM records WHERE {indexed} AND {wanted} AND {_NEWEST_FIRST}"
    return [Position(*row) for row in tx.execute(sql, (*verdicts, since, *before, limit)).fetchall()]


def interventions(tx: Transaction, since: int, before: Position, limit: int) -> list[Intervention]:
    indexed = f"(verdict = 'require_approval' OR verdict = 'block' OR verdict = 'halt' OR {_HAS_SHADOW})"
    columns = f"at, id, run_id, event_key, kind, verdict, rule_id, {_HAS_SHADOW}"
    sql = f"SELECT {columns} FROM records WHERE {indexed} AND {_NEWEST_FIRST}"
    return [Intervention(*row) for row in tx.execute(sql, (since, *before, limit)).fetchall()]


def rows_with_ids(tx: Transaction, ids: Sequence[int]) -> list[tuple[Any, ...]]:
    """Rows for `records.record_of`, in order of id."""
    sql = f"SELECT {COLUMNS} FROM records WHERE id IN ({', '.join('?' * len(ids))}) ORDER BY id"
    return tx.execute(sql, ids).fetchall()
