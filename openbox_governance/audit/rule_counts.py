"""How often each rule asked, blocked or halted over a period, and what each shadow rule would have done."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..protocol.events import start_key
from ..store import Store, by_time, run_records
from ..store.by_time import Intervention, Position
from ..store.clock import now
from ..store.records import Record
from .reading import event_of

# Counting goes from the newest record back, and stops at the first of these bounds.
MOST_RECORDS = 200_000
MOST_SECONDS = 2.0
_AT_ONCE = 500
_VERDICTS = ("require_approval", "block", "halt", "overruled")


class Series(NamedTuple):
    """One verdict of one rule. Without a rule, a person stopped the run or the SDK refused the call.

    "overruled" belongs to the rule that had asked.
    """

    rule_id: str | None
    verdict: str
    is_shadow: bool


@dataclass(frozen=True, slots=True)
class RuleCounts:
    """`counts` has a number for each step from `since` on, with the busiest series first.

    If a bound was reached, only what happened after `cut_at` is counted in full. `damaged` records may have held a
    shadow verdict.
    """

    since: int
    step: int
    counts: dict[Series, list[int]]
    cut_at: int | None
    damaged: int


def count_rules(store: Store, step_seconds: int, steps: int) -> RuleCounts:
    """Steps begin at whole multiples of their length in UTC, and the last is the one under way."""
    step, deadline = step_seconds * 10**6, time.monotonic() + MOST_SECONDS
    since = (now() // step - steps + 1) * step
    tally, before, cut_at = _Tally(), Position(since + steps * step, 0), None
    read = damaged = 0
    while True:
        with store.read() as tx:
            found = by_time.interventions(tx, since, before, _AT_ONCE)
            needed = [each.id for each in found if each.needs_body]
            kept = run_records.sound(tx, needed)
        if found and read and (read >= MOST_RECORDS or time.monotonic() > deadline):
            cut_at = found[0].at
            break
        read, damaged = read + len(found), damaged + len(needed) - len(kept)
        for each in found:
            tally.add(each, kept.get(each.id))
        if len(found) < _AT_ONCE:
            break
        before = Position(found[-1].at, found[-1].id)
    by_step: defaultdict[Series, Counter[int]] = defaultdict(Counter)
    for series, at in tally.times():
        by_step[series][(at - since) // step] += 1
    ranked = sorted(by_step, key=lambda series: (-by_step[series].total(), str(series)))
    counts = {series: [by_step[series][number] for number in range(steps)] for series in ranked}
    return RuleCounts(since, step, counts, cut_at, damaged)


class _Tally:
    """Counts each call once, at its first time, however many records repeat its verdict. Add the newest first."""

    def __init__(self) -> None:
        self._first: dict[tuple[Series, str, str], int] = {}
        self._prompts: set[tuple[Series, str]] = set()
        # For a call's second gate, the key of the gate before.
        self._resumes: dict[tuple[str, str], str] = {}

    def add(self, record: Intervention, whole: Record | None) -> None:
        if record.verdict in _VERDICTS:
            self._count(Series(record.rule_id and str(record.rule_id), str(record.verdict), False), record)
        if whole and (shadow := whole.body.get("shadow")) and shadow["verdict"] in _VERDICTS:
            self._count(Series(str(shadow["rule_id"]), shadow["verdict"], True), record)
        if whole and whole.kind == "tool" and (earlier := event_of(whole).resumes):
            self._resumes[record.run_id, record.event_key] = start_key(earlier)

    def times(self) -> Iterator[tuple[Series, int]]:
        for (series, run_id, key), at in self._first.items():
            earlier = self._resumes.get((run_id, key))
            if earlier == key or (series, run_id, earlier) not in self._first:
                yield series, at

    def _count(self, series: Series, record: Intervention) -> None:
        # A run's start carries its prompt, so the two being refused is one refusal.
        if record.kind != "run_started" or (series, record.run_id) not in self._prompts:
            self._first[series, record.run_id, record.event_key] = record.at
        if record.kind == "prompt":
            self._prompts.add((series, record.run_id))
