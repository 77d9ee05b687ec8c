"""The few records in which a person decided or a rule stepped in, newest first, across all lanes.

Each kind has a partial index, so allowed calls neither write to it nor slow a search down.
"""

from collections.abc import Sequence
from typing import NamedTuple

from . import damage
from .database import Transaction
from .run_records import HAS_SHADOW, NOT_A_REPEAT

_NEWEST_FIRST = "at >= ? AND (at, id) < (?, ?) ORDER BY at DESC, id DESC LIMIT ?"


class Position(NamedTuple):
    """A record's place in the order of time."""

    at: int
    id: int


class Intervention(NamedTuple):
    """A record in which a rule may have stepped in. Only its body tells of a shadow verdict, or of a second gate."""

    at: int
    id: int
    run_id: str
    event_key: str
    kind: str
    verdict: str | None
    rule_id: str | None
    needs_body: bool


def decisions(tx: Transaction, verdicts: Sequence[str], since: int, before: Position, limit: int) -> list[Position]:
    """The votes and expiries that have one of these verdicts."""
    indexed = "(verdict = 'voted' OR verdict = 'approved' OR verdict = 'rejected' OR verdict = 'expired')"
    wanted = f"verdict IN ({', '.join('?' * len(verdicts))})"
    sql = f"SELECT at, id FROM records WHERE {indexed} AND {wanted} AND {_NEWEST_FIRST}"
    return [Position(*row) for row in tx.execute(sql, (*verdicts, since, *before, limit)).fetchall()]


def interventions(tx: Transaction, since: int, before: Position, limit: int) -> list[Intervention]:
    verdicts = "verdict = 'require_approval' OR verdict = 'block' OR verdict = 'halt' OR verdict = 'overruled'"
    needs_body = f"""{HAS_SHADOW} OR body LIKE '%"resumes":"%'"""
    columns = f"at, id, run_id, event_key, kind, CASE WHEN {NOT_A_REPEAT} THEN verdict END, rule_id, {needs_body}"
    sql = f"SELECT {columns} FROM records WHERE ({verdicts} OR {HAS_SHADOW}) AND {_NEWEST_FIRST}"
    return [Intervention(*row) for row in damage.rows(tx, sql, (since, *before, limit))]
