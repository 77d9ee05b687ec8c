"""The record: one entry for each event."""

import json
from dataclasses import dataclass
from typing import Any

from .clock import now
from .database import Transaction


@dataclass(frozen=True, slots=True)
class Record:
    run_id: str
    activity_id: str | None
    kind: str
    name: str | None
    verdict: str | None
    rule_id: str | None
    body: dict[str, Any]


def append(tx: Transaction, record: Record) -> None:
    columns = (record.run_id, record.activity_id, record.kind, record.name, record.verdict, record.rule_id)
    tx.execute(
        "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
        (now(), *columns, json.dumps(record.body)),
    )


def of_run(tx: Transaction, run_id: str) -> list[Record]:
    rows = tx.execute(
        "SELECT activity_id, kind, name, verdict, rule_id, body FROM records WHERE run_id = ? ORDER BY position",
        (run_id,),
    )
    return [
        Record(run_id, a, kind, name, v, rule, json.loads(body)) for a, kind, name, v, rule, body in rows.fetchall()
    ]
