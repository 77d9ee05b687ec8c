"""Reading an operation that stands for repeats of an earlier one. `spans.repeats_of` builds it."""

from .events import GovernanceEvent


def count_of(value: object) -> int | None:
    """The value, if it is a count of one or more."""
    return value if type(value) is int and 0 < value < 2**53 else None


def repeats_in(event: GovernanceEvent) -> int | None:
    """How many operations the event stands for, if it is a count of repeats."""
    return count_of(event.additions.repeats) if event.kind == "operation" else None


def repeated_key(event: GovernanceEvent) -> str | None:
    """The key of the operation whose verdict was reused."""
    span_id = event.additions.repeat_of
    return f"operation {event.activity_id} {span_id}" if span_id and span_id.isprintable() else None
