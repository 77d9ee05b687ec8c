"""What to look for in the record, and how people write it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from openbox_core.errors import OpenBoxError

from ..store.clock import from_datetime, now

KINDS = (
    *("run_started", "prompt", "model", "reply", "tool", "tool_result", "operation", "operation_result"),
    *("approval", "grant", "freeze", "policy", "key", "note", "run_ended", "erasure", "restore"),
)
# A policy's verdicts, then what can become of a request for approval, a grant, a policy file, a key or a freeze.
VERDICTS = (
    *("allow", "require_approval", "block", "halt"),
    *("loaded", "failed", "removed", "created", "frozen", "lifted"),
    *("voted", "approved", "rejected", "expired", "cancelled", "used", "overruled", "granted", "revoked"),
)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class AuditError(OpenBoxError):
    """The question cannot be answered as it was asked."""


@dataclass(frozen=True, slots=True)
class Filter:
    """All parts must match. Within `tools`, `verdicts` or `kinds`, any one will do.

    Times are the store's: `since` is included and `until` is not.
    """

    since: int | None = None
    until: int | None = None
    tools: tuple[str, ...] = ()
    verdicts: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    context: Mapping[str, Any] = field(default_factory=dict)
    # Only what a shadow rule would have judged more strictly.
    shadow: bool = False
    identity: str | None = None

    def __post_init__(self) -> None:
        for what, given, known in (("verdict", self.verdicts, VERDICTS), ("kind", self.kinds, KINDS)):
            if unknown := [name for name in given if name not in known]:
                raise AuditError(f"{unknown[0]!r} is not a {what}. Use one of: {', '.join(known)}.")
        if unreadable := [name for name in self.tools if not name.isprintable()]:
            raise AuditError(f"{unreadable[0]!a} is not a tool's name, which is printable text.")
        if self.identity is not None and not self.identity.isprintable():
            raise AuditError(f"{self.identity!a} is not an identity, which is printable text.")
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise AuditError("The period ends before it begins. Swap its two times.")


def read_filter(
    since: str | None = None,
    until: str | None = None,
    tools: Iterable[str] = (),
    verdicts: Iterable[str] = (),
    context: Iterable[str] = (),
    kinds: Iterable[str] = (),
    *,
    shadow: bool = False,
    identity: str | None = None,
) -> Filter:
    """From text. A day or a month given as `until` is included whole."""
    return Filter(
        since=None if since is None else read_period(since)[0],
        until=None if until is None else read_period(until)[1],
        tools=tuple(tools),
        verdicts=tuple(verdict.lower().replace("-", "_") for verdict in verdicts),
        kinds=tuple(kinds),
        context=read_context(context),
        shadow=shadow,
        identity=identity,
    )


def read_context(pairs: Iterable[str]) -> dict[str, str]:
    context: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise AuditError(f"{pair!r} is not a context value. Write NAME=VALUE, such as customer_id=42.")
        if context.setdefault(name, value) != value:
            raise AuditError(f"{name!r} is given two values, and no record has both. Ask for one at a time.")
    return context


def read_period(text: str) -> tuple[int, int]:
    """The start and end of a month or a day. For a moment they are the same. UTC, unless the text has an offset."""
    text = text.strip()
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            start = end = datetime.fromtimestamp(now() / 1e6 - float(ago[1]) * _UNITS[ago[2]], UTC)
        elif re.fullmatch(r"\d{4}-\d\d", text):
            start = datetime.fromisoformat(f"{text}-01")
            end = (start + timedelta(days=31)).replace(day=1)
        else:
            start = datetime.fromisoformat(text)
            end = start + timedelta(days=1) if len(text) <= len("2026-03-31") else start
        first, last = (
            moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC) for moment in (start, end)
        )
    except (ValueError, OverflowError, OSError):
        raise AuditError(
            f"{text!r} is not a time. Write a month (2026-03), a day (2026-03-31), a moment "
            "(2026-03-31T09:00+02:00) or how long ago (90m, 12h, 7d, 2w)."
        ) from None
    return from_datetime(first), from_datetime(last)
