"""One run as a tree of plain data."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from ..store import Store, Transaction, records, runs
from ..store.clock import as_text
from ..store.records import Record
from . import reading
from .listing import find_run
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


@dataclass(frozen=True, slots=True)
class RunTree:
    run: RunSummary
    children: "tuple[Step | RunTree, ...]"


def run_tree(store: Store, prefix: str) -> RunTree:
    with store.read() as tx:
        return _tree(tx, find_run(tx, prefix))[1]


def _tree(tx: Transaction, run: runs.Run) -> tuple[tuple[int, str | None], RunTree]:
    """The tree, with its first record's id and the key of the parent's row that opened it."""
    kept = records.of_run(tx, run.run_id)
    starts = {record.event_key: record for record in kept if record.kind in ("tool", "model")}
    last_starts = {reading.result_key(record): record.id for record in kept if record.kind in reading.STARTS}
    results = {record.event_key: record for record in reversed(kept) if record.kind in reading.RESULTS}
    inside: defaultdict[str | None, list[tuple[int, Step | RunTree]]] = defaultdict(list)
    for child in runs.children(tx, run.run_id):
        (first, opener), tree = _tree(tx, child)
        inside[opener if opener in starts else None].append((first, tree))
    # Work inside a call is built first, so that it is there when the call is.
    for record in sorted(kept, key=lambda record: record.kind != "operation"):
        if record.kind == "approval" or (record.event_key in last_starts and results[record.event_key] is record):
            continue
        step, opener = _step(tx, record), None
        if record.kind in reading.RESULTS:
            step = _with_result(tx, replace(step, start=Judgement(None)), record)
        elif last_starts.get(key := reading.result_key(record)) == record.id:
            step = replace(step, children=_in_order(inside[record.event_key]))
            if key in results:
                step = _with_result(tx, step, results[key])
            elif run.ended_at is not None and not step.erased:
                began = record.verdict == "allow" or any(answer.state == "used" for answer in step.start.answers)
                step = replace(step, outcome="outcome unknown" if began else "not run")
        if record.kind == "operation":
            opener = f"start {record.event_key.partition(' ')[2].rpartition(' ')[0]}"
        inside[opener if opener in starts else None].append((record.id, step))
    opened_by = event_of(kept[0]).parent_activity_id if kept else None
    place = (kept[0].id if kept else 0, f"start {opened_by}" if opened_by else None)
    return place, RunTree(summaries_of(tx, [run])[0], _in_order(inside[None]))


def _in_order(placed: list[tuple[int, Step | RunTree]]) -> tuple[Step | RunTree, ...]:
    return tuple(node for _, node in sorted(placed, key=lambda pair: pair[0]))


def _step(tx: Transaction, record: Record) -> Step:
    event, kind, name = event_of(record), record.kind, record.name
    if kind == "model":
        name = event.model
    elif kind == "operation" and (work := event.work):
        kind, name = work
    erased, start = record.erased_by is not None, _judgement(tx, record)
    return Step(record.id, as_text(record.at), kind, name, erased, start, event.input, error=event.error)


def _with_result(tx: Transaction, step: Step, result: Record) -> Step:
    event = event_of(result)
    return replace(
        step,
        end=_judgement(tx, result),
        outcome=reading.outcome_of(result),
        output=event.output,
        error=event.error,
        duration_ms=event.duration_ms,
        tokens=result.body.get("tokens"),
        cost_usd=result.body.get("cost_usd"),
    )


def _judgement(tx: Transaction, record: Record) -> Judgement:
    would = record.body.get("shadow")
    shadow = Judgement(would["verdict"], would["rule_id"], would["reason"]) if would else None
    answers, origins = reading.answers_to(tx, record), tuple(record.body.get("origins", ()))
    reason, caveats = record.body.get("reason"), reading.caveats_of(record)
    return Judgement(record.verdict, record.rule_id, reason, shadow, answers, origins, caveats, _judged_by(tx, record))


def _judged_by(tx: Transaction, record: Record) -> tuple[PolicyFile, ...]:
    approval_id = record.body.get("approval_id")
    judged = [record, *(records.of_approval(tx, record.run_id, approval_id) if approval_id else ())]
    digests = dict.fromkeys(each.body["policy"] for each in judged if "policy" in each.body)
    return tuple(dict.fromkeys(file for digest in digests for file in files_of(tx, digest)))
