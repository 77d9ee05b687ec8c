"""How a step reads to a person. `runs show` and the console both lay out what this says."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .policies import PolicyFile
from .reading import ApprovalChange
from .summary import RunSummary
from .tree import Judgement, Step

REFUSALS = ("block", "halt", "rejected", "expired", "overruled")
_CALLS = ("tool", "model", "http", "db", "file", "process", "operation")
_OUTCOMES = ("completed", "failed", "cancelled", "terminated", "not run", "may have partly run", "outcome unknown")
_OUR_NOTES = ("paused", "resumed", "stopped", "withdrawn", "unchecked", "turn_end")
_KINDS = {"tool_result": "tool", "reply": "model", "operation_result": "operation"}
_SESSION_NOTES = {"turn_ended": "turn ended", "exited": "agent exited", "late_result": "late result"}
_RAISED = ("Blocked", "Halted", "Rejected", "Expired")
_LONGEST_NAME = 200


@dataclass(frozen=True, slots=True)
class Fact:
    """One line about a step. Only `said` and `values` hold what an agent, its user or an approver wrote."""

    label: str
    # A verdict, or what became of a request.
    state: str | None = None
    rule_id: str | None = None
    by: str | None = None
    at: str | None = None
    approval_id: str | None = None
    # Our own words.
    note: str | None = None
    said: str | None = None
    # One value or none, since a value may itself be 0, false or null.
    values: tuple[Any, ...] = ()


@dataclass(frozen=True, slots=True)
class Entry:
    """A step or a sub-agent, as it reads. `state` is what was decided of it, and `outcome` what then happened."""

    record_id: int
    at: str
    kind: str
    name: str | None
    state: str | None = None
    # What was decided of its result, unless that was simply let through.
    result_state: str | None = None
    outcome: str | None = None
    http_status: int | None = None
    measures: tuple[str, ...] = ()
    facts: tuple[Fact, ...] = ()
    policies: tuple[PolicyFile, ...] = ()
    damaged: tuple[int, ...] = ()
    run: RunSummary | None = None


def entry_of_run(record_id: int, run: RunSummary, context_above: object) -> Entry:
    facts = tuple(_context(run.context, context_above))
    return Entry(record_id, run.started_at, "sub-agent", run.agent, run.status, facts=facts, run=run)


def entry_of(steps: Sequence[Step], context_above: object, *, is_open: bool) -> Entry:
    """`steps` are one call's passes through the gate. `is_open` says whether its run is still going."""
    steps = list(map(_with_refusal_as_not_run, steps))
    first, last = steps[0], steps[-1]
    kind = "prompt check" if first.is_prompt_check else _KINDS.get(first.kind, first.kind.replace("_", " "))
    name = None if first.kind in ("prompt", "reply") else first.name
    if first.kind == "note" and name in _SESSION_NOTES:
        kind, name = _SESSION_NOTES[name], None
    state, end = _state(steps, is_open), last.end
    is_refused = state in REFUSALS
    judgements = [judgement for step in steps for judgement in (step.start, step.end) if judgement]
    return Entry(
        first.record_id,
        first.at,
        kind,
        name and (name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"),
        state,
        _standing(end, is_open) if end and end.verdict != "allow" and not last.ended_after_halt else None,
        _outcome(last, is_refused, is_open),
        last.http_status,
        tuple(_measures(last)),
        (*_story(steps, is_refused), *_context(first.context, context_above)),
        tuple(dict.fromkeys(file for judgement in judgements for file in judgement.policies)),
        tuple(record_id for step in steps for record_id in step.damaged),
    )


def without_content(entry: Entry) -> Entry:
    """Only names, verdicts, counts and times. The name of a piece of work or of a note can be content too."""
    bare = (replace(fact, said=None, values=()) for fact in entry.facts)
    has_plain_name = entry.kind in ("tool", "model", "sub-agent", "approval") or entry.name in _OUR_NOTES
    return replace(
        entry,
        name=entry.name if has_plain_name else None,
        facts=tuple(fact for fact in bare if fact.state or fact.note),
        run=entry.run and replace(entry.run, context={}),
    )


def _state(steps: Sequence[Step], is_open: bool) -> str | None:
    last = steps[-1]
    if last.erased:
        return "erased"
    if last.start.asked_user:
        return "asked the user"
    if last.start.verdict == "allow" and len(steps) > 1 and last.start.answers:
        return "approved"
    is_plain = last.start.verdict == "allow" and steps[0].kind not in (*_CALLS, "prompt")
    return None if is_plain else _standing(last.start, is_open)


def _standing(judgement: Judgement, is_open: bool) -> str | None:
    """The verdict or, if that was to ask, where the request stands."""
    if judgement.verdict != "require_approval":
        return judgement.verdict
    state = next((answer.state for answer in reversed(judgement.answers) if answer.state != "voted"), None)
    return "approved" if state == "used" else state or ("waiting" if is_open else judgement.verdict)


def _with_refusal_as_not_run(step: Step) -> Step:
    """Work inside a call is recorded as failed when the hook raises its refusal, which is before it begins."""
    was_refused = step.kind in _CALLS[2:] and _standing(step.start, is_open=False) in REFUSALS
    return replace(step, outcome="not run") if was_refused and step.error in _RAISED else step


def _outcome(step: Step, is_refused: bool, is_open: bool) -> str | None:
    if step.is_prompt_check or step.erased:
        return None
    if step.outcome is None:
        has_begun = step.start.verdict == "allow" or any(answer.state == "used" for answer in step.start.answers)
        if step.kind in _CALLS and is_open and has_begun and not step.start.asked_user:
            return "running"
        return "not run" if step.kind in _CALLS and is_refused else None
    # Another SDK may send any words as its status.
    return step.outcome if step.outcome in (*_OUTCOMES, "erased") else "ended"


def _measures(step: Step) -> Iterator[str]:
    if step.repeats:
        yield f"{step.repeats:,} repeat{'s' * (step.repeats != 1)}"
    if step.duration_ms is not None and step.duration_ms >= 1 and step.outcome != "not run":
        yield f"{step.duration_ms:.0f} ms" if step.duration_ms < 10_000 else f"{step.duration_ms / 1000:,.0f} s"
    if step.tokens:
        yield f"{step.tokens:,} token{'s' * (step.tokens != 1)}"
    if step.cost_usd:
        yield "under $0.0001" if step.cost_usd < 0.0001 else f"${step.cost_usd:.4f}"


def _story(steps: Sequence[Step], is_refused: bool) -> Iterator[Fact]:
    """What was asked, what was decided and what came of it, in that order and each once."""
    first, told = steps[0], list[Fact]()
    is_edited = any(answer.args is not None for step in steps for answer in step.start.answers)
    if first.input not in (None, {}, []):
        label = {"model": "prompt", "prompt": "text", "note": "note"}.get(first.kind, "input")
        told.append(Fact("asked for" if is_edited else label, values=(first.input,)))
    args, requests = first.input, set[str | None]()
    for step in steps:
        if step.kind == "tool" and step is not first and (is_edited or step.input != first.input):
            has_run = step.outcome != "not run" and step.start.verdict == "allow"
            told.append(Fact("ran with" if has_run else "then asked for", values=(step.input,)))
        is_told = step.start.approval_id in requests
        told += _verdict("verdict", step.start, is_told=is_told or step.kind == "approval")
        for answer in () if is_told else step.start.answers:
            told += _answer(answer, args)
            args = args if answer.args is None else answer.args
        requests |= {step.start.approval_id} - {None}
        told += (Fact("note on input", note=caveat) for caveat in step.start.caveats)
        told += _ending(step, is_refused, is_last=step is steps[-1])
    # A second gate repeats what the first said in shadow, and of where values came from.
    yield from (fact for at, fact in enumerate(told) if fact.values or fact not in told[:at])


def _verdict(label: str, judgement: Judgement, *, is_told: bool = False) -> Iterator[Fact]:
    """With `is_told`, the answers to its request already say why it went ahead."""
    is_notable = judgement.verdict not in (None, "allow") or judgement.rule_id or judgement.reason
    if is_notable and not (is_told and judgement.verdict not in ("block", "halt")):
        label = label if judgement.verdict else "note"
        yield Fact(
            label, judgement.verdict, judgement.rule_id, approval_id=judgement.approval_id, said=judgement.reason
        )
    if (shadow := judgement.shadow) is not None:
        yield Fact(
            "on the server" if judgement.is_disputed else "in shadow",
            shadow.verdict,
            shadow.rule_id,
            said=shadow.reason,
        )
    yield from (Fact("origin", said=origin) for origin in judgement.origins)


def _answer(answer: ApprovalChange, args: object) -> Iterator[Fact]:
    if answer.had_the_votes:
        yield Fact("decision", answer.state, at=answer.at, note="A change of policy made its votes enough.")
    elif answer.state != "used":
        label, state = ("vote", "yes") if answer.state == "voted" else ("decision", answer.state or "erased")
        yield Fact(label, state, by=answer.by, at=answer.at, said=answer.reason)
    if answer.args is not None:
        void = f" That made void the yes of {', '.join(answer.voids)}." if answer.voids else ""
        yield Fact("edit", note=f"{answer.by} changed the arguments.{void}", said=_difference(args, answer.args))


def _difference(before: object, after: dict[str, Any]) -> str:
    old, new = (
        {name: json.dumps(value, ensure_ascii=False) for name, value in each.items()} if isinstance(each, dict) else {}
        for each in (before, after)
    )
    changed = (name for name in old | new if old.get(name) != new.get(name))
    return "; ".join(f"{name}: {old.get(name, 'not set')} → {new.get(name, 'removed')}" for name in changed)


def _ending(step: Step, is_refused: bool, *, is_last: bool) -> Iterator[Fact]:
    if step.output is not None and (step.output != "" or step.kind != "model"):
        yield Fact("result", values=(step.output,))
    # The error of a refused call only repeats its verdict.
    is_explained = step.outcome == "not run" and (not is_last or is_refused)
    if step.error and not is_explained and not step.is_prompt_check:
        yield Fact("error", said=step.error)
    if step.outcome not in (None, *_OUTCOMES, "erased"):
        yield Fact("status", said=step.outcome)
    if (end := step.end) is None:
        return
    if not step.ended_after_halt:
        yield from _verdict("verdict on result", end)
    elif not is_refused:
        yield Fact("note", note="The run had been halted by the time its end was recorded.")
    yield from (fact for answer in end.answers for fact in _answer(answer, None))
    yield from (Fact("note on output", note=caveat) for caveat in end.caveats)


def _context(context: object, above: object) -> Iterator[Fact]:
    if context and context != above:
        yield Fact("context", values=(context,))
