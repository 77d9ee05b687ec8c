"""Summaries of runs: what each used, was refused and had approved."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..store import Transaction, queries
from ..store.clock import as_text
from ..store.runs import Run
from .reading import event_of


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
    identity: str


def summaries_of(tx: Transaction, runs: Sequence[Run]) -> list[RunSummary]:
    if not runs:
        return []
    ids = [run.run_id for run in runs]
    firsts = queries.first_records(tx, ids)
    contexts = {first.run_id: event_of(first).context for first in firsts}
    approvers: defaultdict[str, list[str]] = defaultdict(list)
    voters: defaultdict[object, list[str]] = defaultdict(list)
    for approval in queries.approved_records(tx, ids):
        said = voters[approval.body.get("approval_id")]
        said[:] = [*([] if approval.body.get("edited") else said), str(approval.body.get("by"))]
        if approval.verdict == "approved":
            approvers[approval.run_id] += said
    refusals = queries.refusal_counts(tx, ids)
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
            identity=run.identity,
        )
        for run in runs
    ]
