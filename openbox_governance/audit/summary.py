"""One run in a line: what it used, what it was refused and who approved."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..store import Transaction, records
from ..store.clock import as_text
from ..store.records import Record
from ..store.runs import Run
from .reading import part

# After a halt every event is answered with it, the completions and the ending too.
# A run's start carries its prompt, so the two being refused is one refusal.
_A_REFUSAL = (
    "(verdict IN ('block', 'rejected', 'expired', 'overruled') "
    "OR (verdict = 'halt' AND kind IN ('prompt', 'tool', 'model', 'operation'))) "
    "AND NOT (kind = 'run_started' AND EXISTS (SELECT 1 FROM records AS asked WHERE asked.run_id = records.run_id "
    "AND asked.kind = 'prompt' AND asked.verdict IN ('block', 'halt')))"
)


@dataclass(frozen=True, slots=True)
class RunSummary:
    """Calls, tokens and cost include sub-agents'. `cost_usd` leaves out the `unpriced_calls`."""

    run_id: str
    parent_id: str | None
    agent: str
    status: str
    started_at: str
    ended_at: str | None
    context: Any
    tool_calls: int
    model_calls: int
    tokens: int
    cost_usd: float
    unpriced_calls: int
    refusals: int
    approved_by: tuple[str, ...]


def summaries_of(tx: Transaction, runs: Sequence[Run]) -> list[RunSummary]:
    if not runs:
        return []
    ids = [run.run_id for run in runs]
    of_these = f"FROM records WHERE run_id IN ({', '.join('?' * len(ids))})"

    def found(rest: str) -> list[Record]:
        return [records.record_of(row) for row in tx.execute(f"SELECT {records.COLUMNS} {rest}", ids).fetchall()]

    firsts = found(f"FROM records WHERE id IN (SELECT min(id) {of_these} GROUP BY run_id)")
    contexts = {first.run_id: part(first.body, "event", "metadata", "context") for first in firsts}
    approvers: defaultdict[str, list[str]] = defaultdict(list)
    for approval in found(f"{of_these} AND verdict = 'approved' ORDER BY id"):
        approvers[approval.run_id].append(str(approval.body.get("by")))
    refusals = dict(tx.execute(f"SELECT run_id, count(*) {of_these} AND {_A_REFUSAL} GROUP BY run_id", ids).fetchall())
    return [
        RunSummary(
            run_id=run.run_id,
            parent_id=run.parent_id,
            agent=run.agent,
            status=run.status,
            started_at=as_text(run.started_at),
            ended_at=None if run.ended_at is None else as_text(run.ended_at),
            context=contexts.get(run.run_id) or {},
            tool_calls=run.tool_calls,
            model_calls=run.model_calls,
            tokens=run.tokens,
            cost_usd=run.cost_usd,
            unpriced_calls=run.unpriced_calls,
            refusals=refusals.get(run.run_id, 0),
            approved_by=tuple(dict.fromkeys(approvers[run.run_id])),
        )
        for run in runs
    ]
