"""Summaries of runs: what each used, was refused and had approved."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..store import Transaction, leases, run_records
from ..store.clock import as_text
from ..store.runs import Run
from .reading import event_of


@dataclass(frozen=True, slots=True)
class RunSummary:
    """Calls, tokens, cost, refusals and approvers include sub-agents'. `cost_usd` leaves out the `unpriced_calls`.

    A model call counts once it has ended, since until then the record cannot tell it from a check of the prompt.
    """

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
    # A coding agent's session. It can always be resumed, and its model calls, tokens and cost are not seen.
    is_session: bool = False

    @property
    def shown_status(self) -> str:
        """Nobody knows whether a session's agent is at work, so it is not said to be running."""
        return "open" if self.is_session and self.status == "running" else self.status


def summaries_of(tx: Transaction, runs: Sequence[Run]) -> list[RunSummary]:
    if not runs:
        return []
    ids = [run.run_id for run in runs]
    firsts = {first.run_id: event_of(first) for first in run_records.firsts(tx, ids)}
    contexts = {run_id: first.context for run_id, first in firsts.items()}
    parents = {run.run_id: run.parent_id for run in (*runs, *run_records.descendants(tx, ids))}
    refusals: Counter[str] = Counter()
    replies: Counter[str] = Counter()
    for run_id, (refused, replied) in run_records.refusals_and_replies(tx, list(parents)).items():
        for each in _line(run_id, parents):
            refusals[each] += refused
            replies[each] += replied
    approvers = _approvers(tx, parents)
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
            model_calls=min(run.model_calls, replies[run.run_id]),
            tokens=run.tokens,
            cost_usd=run.cost_usd,
            unpriced_calls=run.unpriced_calls,
            refusals=refusals[run.run_id],
            approved_by=tuple(dict.fromkeys(approvers[run.run_id])),
            identity=run.identity,
            is_session=run.holder == leases.DETACHED or (run.run_id in firsts and firsts[run.run_id].is_detached),
        )
        for run in runs
    ]


def _approvers(tx: Transaction, parents: dict[str, str | None]) -> defaultdict[str, list[str]]:
    """For each run, those whose yes stood when a request of its own or of a sub-agent was approved."""
    approvers: defaultdict[str, list[str]] = defaultdict(list)
    voters: defaultdict[object, list[str]] = defaultdict(list)
    for yes in run_records.yeses(tx, list(parents)):
        said = voters[yes.body.get("approval_id")]
        said[:] = [*([] if yes.body.get("edited") else said), *([yes.body["by"]] if "by" in yes.body else [])]
        for each in _line(yes.run_id, parents) if yes.verdict == "approved" else ():
            approvers[each] += said
    return approvers


def _line(run_id: str | None, parents: dict[str, str | None]) -> set[str]:
    """The run and those above it."""
    line: set[str] = set()
    while run_id is not None and run_id in parents and run_id not in line:
        line.add(run_id)
        run_id = parents[run_id]
    return line
