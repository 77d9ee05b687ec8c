"""One run as a tree of plain data."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..store import Store, Transaction, run_records
from ..store.clock import as_text
from ..store.damage import Salvaged
from . import reading
from .listing import find_run
from .outline import Attempt, Node, outline
from .policies import PolicyFile, files_of
from .reading import ApprovalChange, event_of
from .summary import RunSummary, summaries_of


@dataclass(frozen=True, slots=True)
class Judgement:
    """`shadow` is what would have happened, had the shadow rules been enforced."""

    verdict: str | None
    rule_id: str | None = None
    reason: str | None = None
    shadow: "Judgement | None" = None
    answers: tuple[ApprovalChange, ...] = ()
    # Where each value that nothing vouched for was first seen.
    origins: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    # The files that judged it. A call that waited is judged again as it starts, perhaps by newer ones.
    policies: tuple[PolicyFile, ...] = ()
    # The request for approval that it opened or used.
    approval_id: str | None = None
    # The agent gave this verdict itself, and `shadow` is the one that the server would have given.
    is_disputed: bool = False
    # A coding agent was told to ask its user, whose answer is not known.
    asked_user: bool = False


@dataclass(frozen=True, slots=True)
class Step:
    """`kind` is tool, model, http, db, file, process, operation, or else the kind of its one record.

    `start` is the verdict on the action, and `end` the verdict on its result. `outcome` is None while it is open.
    """

    record_id: int
    at: str
    kind: str
    name: str | None
    erased: bool
    start: Judgement
    input: Any = None
    end: Judgement | None = None
    outcome: str | None = None
    output: Any = None
    error: str | None = None
    duration_ms: float | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    children: "tuple[Step | RunTree, ...]" = ()
    context: Any = None
    http_status: int | None = None
    # The `record_id` of the step that this one goes on with, as an edited call does at its second gate.
    continues: int | None = None
    # It is recorded as a model call, and only judged the prompt.
    is_prompt_check: bool = False
    # The ids of those of its records that cannot be read, or were changed after they were written.
    damaged: tuple[int, ...] = ()
    # `end` only repeats that the run was halted. The agent may have had the result long before it was recorded.
    ended_after_halt: bool = False
    # It stands for this many repeats of earlier work, which all ended alike. Its duration is their total.
    repeats: int | None = None


@dataclass(frozen=True, slots=True)
class RunTree:
    run: RunSummary
    children: "tuple[Step | RunTree, ...]"


def run_tree(store: Store, prefix: str) -> RunTree:
    with store.read() as tx:
        top = outline(tx, find_run(tx, prefix))
        return _tree(top, StepReader(tx, [top, *top.below()]))


def _tree(run: Node, reader: "StepReader") -> RunTree:
    return RunTree(reader.summaries[run.run.run_id], _inside(run, reader))


def _inside(holder: Node, reader: "StepReader") -> tuple[Step | RunTree, ...]:
    found: list[Step | RunTree] = []
    for node in holder.children:
        if node.attempts:
            *earlier, last = reader.steps(node)
            found += [*earlier, replace(last, children=_inside(node, reader)) if node.children else last]
        else:
            found.append(_tree(node, reader))
    return tuple(found)


class StepReader:
    """Reads the content of some of an outline's nodes, in a few queries however many they are."""

    def __init__(self, tx: Transaction, nodes: Iterable[Node]) -> None:
        wanted = list(dict.fromkeys(nodes))
        ids = [heading.id for node in wanted for heading in node.headings]
        self._records = {record.id: record for record in run_records.with_ids(tx, ids)}
        self._files_of = functools.cache(functools.partial(files_of, tx))
        summaries = summaries_of(tx, [node.run for node in wanted if not node.attempts])
        self.summaries = {summary.run_id: summary for summary in summaries}

    def steps(self, node: Node) -> list[Step]:
        """One for each of its attempts, without what is inside them."""
        changes = [self._records[change.id] for change in node.changes]
        first, *later = (self._step(node, attempt, changes) for attempt in node.attempts)
        if damaged := tuple(change.id for change in changes if change.is_damaged):
            first = replace(first, damaged=first.damaged + damaged)
        return [first, *(replace(step, continues=node.id) for step in later)]

    def _step(self, node: Node, attempt: Attempt, changes: list[Salvaged]) -> Step:
        record = self._records[attempt.start.id]
        event, kind, name = event_of(record), record.kind, record.name
        if kind == "model":
            name = event.model
        elif kind == "operation" and (work := event.work):
            kind, name = work
        start = self._judgement(record, [record] if kind == "approval" else changes)
        step = Step(
            record.id,
            as_text(record.at),
            kind,
            name,
            record.erased_by is not None,
            start,
            event.input,
            error=event.error,
            context=event.context,
            repeats=event.repeats,
            is_prompt_check=attempt.is_prompt_check,
            damaged=(record.id,) * record.is_damaged,
        )
        if kind in reading.RESULTS:
            return self._with_result(replace(step, start=Judgement(None), damaged=()), record, changes)
        if attempt.result:
            step = replace(step, ended_after_halt=attempt.result.verdict == "halt" and not attempt.result.is_refusal)
            return self._with_result(step, self._records[attempt.result.id], changes)
        if attempt.is_last and node.run.ended_at is not None and not step.erased:
            began = record.verdict == "allow" or any(answer.state == "used" for answer in start.answers)
            return replace(step, outcome="outcome unknown" if began or record.is_damaged else "not run")
        return step

    def _with_result(self, step: Step, result: Salvaged, changes: list[Salvaged]) -> Step:
        event, is_lost = event_of(result), result.is_damaged and "event" not in result.body
        return replace(
            step,
            end=self._judgement(result, changes),
            outcome="outcome unknown" if is_lost else reading.outcome_of(result),
            output=event.output,
            error=event.error,
            duration_ms=event.duration_ms,
            tokens=result.body.get("tokens"),
            cost_usd=result.body.get("cost_usd"),
            http_status=event.http_status,
            damaged=step.damaged + (result.id,) * result.is_damaged,
        )

    def _judgement(self, record: Salvaged, changes: list[Salvaged]) -> Judgement:
        would, approval_id = record.body.get("shadow"), reading.request_in(record.body)
        own = [change for change in changes if change.event_key.startswith(f"approval {approval_id} ")]
        digests = dict.fromkeys(each.body["policy"] for each in (record, *own) if "policy" in each.body)
        return Judgement(
            record.verdict,
            record.rule_id,
            record.body.get("reason"),
            shadow=Judgement(would["verdict"], would["rule_id"], would["reason"]) if would else None,
            answers=tuple(map(reading.change_in, own)),
            origins=tuple(record.body.get("origins", ())),
            caveats=reading.caveats_of(record),
            asked_user=bool(record.body.get("asked_user")),
            policies=tuple(dict.fromkeys(file for digest in digests for file in self._files_of(digest))),
            approval_id=approval_id,
            is_disputed=bool(record.body.get("disputed")),
        )
