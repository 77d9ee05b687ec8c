"""`governance.freezes`: stopping an agent, a tool or one customer's work, everywhere at once."""

import builtins
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from .approvals import NotWaiting
from .engine import freezing
from .protocol.values import to_json
from .run import wakeup
from .store import Store, StoreError, freezes
from .store.clock import as_datetime
from .store.freezes import StoredFreeze

__all__ = ["AddedFreeze", "Freeze", "Freezes"]

_LONGEST = 1000


@dataclass(frozen=True)
class Freeze:
    """All of `agent`, `tool` and `context` that are set must match. With none, it stops everything."""

    id: str
    agent: str | None
    tool: str | None
    context: dict[str, Any] = field(repr=False)
    reason: str
    by: str
    added_at: datetime


@dataclass(frozen=True)
class AddedFreeze(Freeze):
    """A freeze with what adding it did. `warnings` names each selector that matches nothing the store has seen."""

    # False if a freeze with the same selectors was in force. This is then that one.
    is_new: bool
    halted_runs: int
    warnings: tuple[str, ...]


class Freezes:
    """The freezes of one store. They bind every process and replica that uses it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def add(
        self,
        *,
        by: str,
        reason: str | None = None,
        agent: str | None = None,
        tool: str | None = None,
        context: Mapping[str, Any] | None = None,
        all: bool = False,
    ) -> AddedFreeze:
        """Once this returns, no matching call is allowed. `agent` is an identity, and `tool` a name or a glob.

        Without `tool` it halts open runs for good and refuses new ones. With it, it blocks only those calls.
        """
        if (agent is None and tool is None and not context) != all:
            raise ValueError("give an agent, a tool or a context to freeze, or else all, which goes by itself")
        agent, tool = (None if text is None else _text(what, text) for what, text in (("agent", agent), ("tool", tool)))
        if tool is not None and "," in tool:
            raise ValueError("tool holds a comma, so it would match nothing; add one freeze for each tool")
        said = "No reason was given." if all and reason is None else _text("reason", reason)
        values = {_text("a name in context", name): to_json(value) for name, value in (context or {}).items()}
        freeze, is_new = freezing.add(self._store, agent, tool, values, said, _text("by", by))
        try:
            halted = freezing.take_hold(self._store, freeze)
            warnings = tuple(freezing.likely_mistakes(self._store, freeze))
        except StoreError as fault:
            raise type(fault)(
                f"{fault} Freeze {freeze.id} is in force, but may have missed calls and runs that were under way. "
                "Add it again."
            ) from None
        wakeup.wake_runs(set(halted))
        return AddedFreeze(**vars(_shown(freeze)), is_new=is_new, halted_runs=len(halted), warnings=warnings)

    def list(self) -> builtins.list[Freeze]:  # from Python 3.14, a bare `list` here would be this method
        """The freezes in force, oldest first."""
        with self._store.read() as tx:
            return [_shown(freeze) for freeze in freezes.in_force(tx)]

    def lift(self, freeze_id: str, *, by: str, reason: str | None = None) -> None:
        """End a freeze. The runs that it halted stay halted."""
        said = None if reason is None else _text("reason", reason)
        if not freezing.lift(self._store, freeze_id.removeprefix("freeze:"), _text("by", by), said):
            raise NotWaiting(f"No freeze {freeze_id!r} is in force. List the freezes to see their ids.")


def _shown(kept: StoredFreeze) -> Freeze:
    return Freeze(kept.id, kept.agent, kept.tool, kept.context, kept.reason, kept.added_by, as_datetime(kept.added_at))


def _text(what: str, text: object) -> str:
    """An empty selector, as from a shell variable that is not set, must not widen a freeze."""
    if not isinstance(text, str) or not text.strip() or not text.strip().isprintable() or len(text) > _LONGEST:
        raise ValueError(f"{what} must be given, as one line of up to {_LONGEST:,} printable characters")
    return text.strip()
