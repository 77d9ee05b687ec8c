"""Records as rows, for another program or a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import islice
from typing import Any

from ..plain_text import visible
from ..store import Store, Transaction, feed, records, runs
from ..store.clock import as_text
from ..store.records import Record
from . import reading
from .filters import Filter
from .reading import ApprovalChange, event_of
from .search import Progress, search

CSV_COLUMNS = (
    *("id", "at", "run_id", "agent", "kind", "name", "verdict", "rule_id", "reason", "shadow", "context", "input"),
    *("output", "outcome", "approval", "approver", "approver_reason", "decided_at", "policy", "erased_by", "hash"),
    *("caveats", "identity"),
)
DECISION_FIELDS = ("approval", "approver", "approver_reason", "decided_at")
# On SQLite, a server's gates wait while one transaction reads this many.
ROWS_AT_ONCE = 32
# A spreadsheet lets a longer cell spill into the next row, where its text could begin a formula.
_CELL_LIMIT = 32_000
_NOT_READ_AS_TEXT = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\d\s.,:/eE%$+-]+\Z|(?i:true|false)\Z")


def export_rows(
    store: Store, wanted: Filter, progress: Progress | None = None, *, with_proofs: bool = True
) -> Iterator[dict[str, Any]]:
    """One row for each record. A call's row also says who decided on it and how it ended."""
    return rows_of(store, search(store, wanted, progress), with_proofs=with_proofs)


def rows_of(store: Store, found: Iterable[Record], *, with_proofs: bool = True) -> Iterator[dict[str, Any]]:
    identity_of, left = reading.identities_in(store), iter(found)
    while some := list(islice(left, ROWS_AT_ONCE)):
        with store.read() as tx:
            proved = feed.with_proofs(tx, some) if with_proofs else [(record, None) for record in some]
            rows = [(record, _row(tx, record), proof) for record, proof in proved]
        for record, row, proof in rows:
            row["identity"] = identity_of(record) if record.body else None
            if proof is not None:
                row |= {"proof": proof._asdict(), "checksum": checksum_of(row)}
            yield row


def checksum_of(row: dict[str, Any]) -> str:
    """Covers the fields that no hash does, such as those that a call's row takes from later records."""
    covered = {name: value for name, value in row.items() if name not in ("body", "proof", "checksum", "cursor")}
    return sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()[:16]


def as_json_lines(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    return (f"{json.dumps(row)}\n" for row in rows)


def as_csv(rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    # The byte order mark is how a spreadsheet knows UTF-8.
    yield f"\ufeff{','.join(CSV_COLUMNS)}\r\n"
    for row in rows:
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(_cell(row[column]) for column in CSV_COLUMNS)
        yield line.getvalue()


def _was_asked_again(tx: Transaction, start: Record) -> bool:
    """A call has a start for each request that was made about it. Its result belongs to the last."""
    if start.verdict != "require_approval":
        return False
    return any(other.id > start.id for other in records.with_key(tx, start.run_id, start.event_key))


def _row(tx: Transaction, record: Record) -> dict[str, Any]:
    row = own_fields(record)
    if record.kind in reading.STARTS and not _was_asked_again(tx, record):
        row |= _ending(records.find(tx, record.run_id, reading.result_key(record)))
    if "approval_id" in record.body:
        row |= _decision(reading.answers_to(tx, record))
    if record.kind == "approval" and record.body:
        row |= _asker(tx, record)
    return row


def _ending(result: Record | None) -> dict[str, Any]:
    return {"output": result and event_of(result).output, "outcome": result and reading.outcome_of(result)}


def _decision(answers: tuple[ApprovalChange, ...]) -> dict[str, Any]:
    decided = next((answer for answer in reversed(answers) if answer.by is not None), None)
    states = [answer.state for answer in answers if answer.state != "used"] or [answer.state for answer in answers]
    return {
        "approval": states[-1] if states else "unanswered",
        "approver": decided and decided.by,
        "approver_reason": decided and decided.reason,
        "decided_at": decided and decided.at,
    }


def _asker(tx: Transaction, change: Record) -> dict[str, Any]:
    """The agent and context of the call that an approval's record is about, masked as in that call's record."""
    of_call = records.of_activity(tx, change.run_id, change.body.get("activity_id", ""))
    asked = [each for each in of_call if each.body.get("approval_id") == change.body.get("approval_id")] or of_call
    if asked and asked[0].body:
        event = event_of(asked[0])
        return {"agent": event.agent, "context": event.context}
    run = runs.find(tx, change.run_id)
    return {"agent": run and run.agent}


def own_fields(record: Record) -> dict[str, Any]:
    """A record's row, with None in the fields that come from other records."""
    body, event = record.body, event_of(record)
    # A tag means nothing outside its store.
    shown = {name: value for name, value in body.items() if name != "tags"}
    return {
        "id": record.id,
        "at": as_text(record.at),
        "run_id": record.run_id or None,
        "agent": event.agent,
        "kind": record.kind,
        "name": record.name,
        "verdict": record.verdict,
        "rule_id": record.rule_id,
        "reason": body.get("reason"),
        "shadow": body.get("shadow"),
        "context": event.context,
        "input": shown if record.kind in (records.ERASURE, feed.RESTORE, "freeze") else event.input,
        **_ending(record if record.kind in reading.RESULTS else None),
        **dict.fromkeys(DECISION_FIELDS),
        "policy": body.get("policy"),
        "erased_by": record.erased_by,
        "hash": record.hash,
        "caveats": " ".join(reading.caveats_of(record)) or None,
        "body": shown,
        "identity": body.get("identity"),
    }


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if type(value) is int and 0 <= value < 10**15:
        return str(value)
    if isinstance(value, str):
        text = visible(value)
    elif visible(text := json.dumps(value, ensure_ascii=False)) != text:
        text = json.dumps(value)
    if len(units := text.encode("utf-16-le")) > 2 * _CELL_LIMIT:
        text = f"{units[: 2 * _CELL_LIMIT].decode('utf-16-le', 'ignore')}… (cut: JSON Lines has it all)"
    return f"'{text}" if _NOT_READ_AS_TEXT.match(text) else text
