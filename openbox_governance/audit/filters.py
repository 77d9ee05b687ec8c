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
SHADOW_VERDICTS = ("require_approval", "block", "halt")
STATUSES = ("running", "paused", "completed", "failed", "cancelled", "terminated", "abandoned")
# A time as a list shows it, which is cut to the second.
_AS_LISTED = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(Z|[-+]\d\d:\d\d)?")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class AuditError(OpenBoxError):
    """The question cannot be answered as it was asked."""


@dataclass(frozen=True, slots=True)
class Filter:
    """All parts must match. Within a tuple, any one will do.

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
    # The rule of the verdict that is asked for, real or shadow. If neither is asked for, that of either.
    rules: tuple[str, ...] = ()
    shadow_verdicts: tuple[str, ...] = ()
    # Only a list of runs reads this.
    statuses: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for what, given, known in (
            ("verdict", self.verdicts, VERDICTS),
            ("kind", self.kinds, KINDS),
            ("shadow verdict", self.shadow_verdicts, SHADOW_VERDICTS),
            ("status", self.statuses, STATUSES),
        ):
            if unknown := [name for name in given if name not in known]:
                raise AuditError(f"{unknown[0]!r} is not a {what}. Use one of: {', '.join(known)}.")
        for what, given in (("a tool's name", self.tools), ("a rule's id", self.rules)):
            if unreadable := [name for name in given if not name.isprintable()]:
                raise AuditError(f"{unreadable[0]!a} is not {what}, which is printable text.")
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
    rules: Iterable[str] = (),
    shadow_verdicts: Iterable[str] = (),
    statuses: Iterable[str] = (),
) -> Filter:
    """From text, less any stray spaces. A month, a day or a listed time given as `until` is included whole."""
    return Filter(
        since=None if since is None else read_period(since)[0],
        until=None if until is None else read_period(until)[1],
        tools=tuple(map(_trimmed, tools)),
        verdicts=tuple(map(_word, verdicts)),
        kinds=tuple(map(_word, kinds)),
        context=read_context("=".join(map(_trimmed, pair.split("=", 1))) for pair in context),
        shadow=shadow,
        identity=identity and _trimmed(identity),
        rules=tuple(map(_trimmed, rules)),
        shadow_verdicts=tuple(map(_word, shadow_verdicts)),
        statuses=tuple(map(_word, statuses)),
    )


def _trimmed(text: str) -> str:
    """Quotes keep the spaces of a value that really begins or ends with some."""
    text = text.strip()
    inner = text[1:-1]
    return inner if text == f'"{inner}"' and inner != inner.strip() else text


def _word(text: str) -> str:
    return "_".join(text.lower().replace("-", " ").split()).replace("needs_approval", "require_approval")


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
    """The start and end of a month, a day or a listed time's second. For any other moment they are the same.

    It is in UTC, unless the text has an offset.
    """
    given, text = text.strip(), " ".join(text.split())
    text = re.sub(r"(?<=:\d\d) ?UTC$", "Z", re.sub(r" (?=[-+]\d)", "", text), flags=re.IGNORECASE)
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            start = end = datetime.fromtimestamp(now() / 1e6 - float(ago[1]) * _UNITS[ago[2]], UTC)
        elif re.fullmatch(r"\d{4}-\d\d", text):
            start = datetime.fromisoformat(f"{text}-01")
            end = (start + timedelta(days=31)).replace(day=1)
        elif _AS_LISTED.fullmatch(text):
            start = datetime.fromisoformat(text)
            end = start + timedelta(seconds=1)
        else:
            start = datetime.fromisoformat(text)
            end = start + timedelta(days=1) if len(text) <= len("2026-03-31") else start
        first, last = (
            moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC) for moment in (start, end)
        )
    except (ValueError, OverflowError, OSError):
        raise AuditError(
            f"{given!r} is not a time. Write a month (2026-03), a day (2026-03-31), a moment "
            "(2026-03-31T09:00+02:00) or how long ago (90m, 12h, 7d, 2w)."
        ) from None
    return from_datetime(first), from_datetime(last)
