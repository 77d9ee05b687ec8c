"""Check that every row and every run was closed exactly once, and in order."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .events import COMPLETED, STARTED, TERMINAL, EventKey, RawEvent, event_key, is_hook, is_late, run_key


@dataclass
class Arrival:
    """An event, and whether its sender was told that it had arrived."""

    event: RawEvent
    acknowledged: bool = False


def faults(arrivals: Sequence[Arrival]) -> list[str]:
    """One line for each thing that is wrong with the record."""
    runs: dict[EventKey, list[RawEvent]] = defaultdict(list)
    for event in _without_retries(arrivals):
        runs[run_key(event)].append(event)
    return [f"run {run[1]}: {fault}" for run, events in runs.items() for fault in _run_faults(events)]


def _without_retries(arrivals: Sequence[Arrival]) -> list[RawEvent]:
    """Drop each unacknowledged attempt that was tried again: an event stands where it last arrived."""
    kept: list[RawEvent] = []
    later: dict[EventKey, list[RawEvent]] = defaultdict(list)
    for arrival in reversed(arrivals):
        content = {**arrival.event, "timestamp": None}
        attempts = later[event_key(arrival.event)]
        if arrival.acknowledged or not any(attempt == content or _is_resent(attempt) for attempt in attempts):
            kept.append(arrival.event)
        attempts.append(content)
    return kept[::-1]


def _is_resent(event: RawEvent) -> bool:
    """Whether it stands in for an event that did not get through, as a late or a clipped copy."""
    return is_late(event) or (isinstance(metadata := event.get("metadata"), dict) and "clipped" in metadata)


def _run_faults(events: list[RawEvent]) -> Iterator[str]:
    types = [event.get("event_type") for event in events]
    ends = [at for at, event_type in enumerate(types) if event_type in TERMINAL]
    if types.count("WorkflowStarted") > 1:
        yield f"was started {types.count('WorkflowStarted')} times"
    if "WorkflowStarted" in types and not ends:
        yield "has no terminal event"
    if len(ends) > 1:
        yield f"has {len(ends)} terminal events"
    for event in events[ends[0] + 1 :] if ends else ():
        what = f" of {_name(event)}" if event.get("activity_id") else ""
        yield f"{event.get('event_type')}{what} came after the terminal event"
    rows: dict[str, list[RawEvent]] = defaultdict(list)
    for event in events:
        if event.get("event_type") in (STARTED, COMPLETED) and not is_hook(event):
            rows[str(event.get("activity_id"))].append(event)
    for row in rows.values():
        yield from (f"{_name(row[0])} {fault}" for fault in _row_faults(row))


def _row_faults(row: list[RawEvent]) -> Iterator[str]:
    count = Counter(event["event_type"] for event in row)
    if not count[STARTED]:
        yield "was completed but never started"
    elif not count[COMPLETED]:
        yield "was started but never completed"
    elif row[0]["event_type"] == COMPLETED:
        yield "was completed before it started"
    for event_type, verb in ((STARTED, "started"), (COMPLETED, "completed")):
        if count[event_type] > 1:
            yield f"was {verb} {count[event_type]} times"


def _name(event: RawEvent) -> str:
    return f"activity {event.get('activity_id')} ({event.get('activity_type')})"
