"""What a policy is asked, what conditions see of each kind of event, and what the policy answers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Protocol

from .quorum import Quorum

FIELDS = {
    "run": ("tool_calls", "model_calls", "tokens", "cost_usd", "unpriced_calls", "seconds", "depth"),
    "http": ("method", "url", "host", "path"),
    "db": ("system", "operation", "statement"),
    "file": ("operation", "path"),
    "process": ("program", "args", "line", "paths"),
}
"""The variables whose fields are fixed, so that a misspelt one can be caught at load."""

NAMES = frozenset({"agent", "identity", "tool", "model"})
"""The variables that are always text."""

OPERATIONS = ("http", "db", "file", "process")

_ALWAYS = frozenset({"agent", "identity", "context", "prompt", "run"})
VARIABLES = {
    "tool": _ALWAYS | {"tool", "args"},
    "prompt": _ALWAYS,  # It is judged as soon as it arrives, before any model is chosen.
    "model": _ALWAYS | {"model"},
    "tool_result": _ALWAYS | {"tool", "args", "result"},
    "reply": _ALWAYS | {"model", "reply"},
    **{kind: _ALWAYS | {"tool", kind} for kind in OPERATIONS},
}

STARTS = frozenset({"run", "prompt", "model", "tool", *OPERATIONS})
"""The events that come before work. "run" is a run opening, which no rule can name."""

DEFAULT_EXPIRY_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True, slots=True)
class Action:
    """Something that an agent is about to do. `values` holds the conditions' variables, as JSON data."""

    event: str
    tool: str | None
    values: Mapping[str, Any]
    # How often it counts against a limit: a script may hold many statements with one verb. None if unknown.
    times: int | None = 1
    # Why a field is missing from `values`, for the refusal of a rule that needs it.
    why_unknown: str = ""
    # Whether it may happen in place of the action before it, so that a limit counts only one of them.
    is_alternative: bool = False
    # It is a new text for a prompt that has been counted, so only a limit that reads the text counts it again.
    is_rewritten: bool = False


class Facts(Protocol):
    """What happened before. Each call may cost a query, so ask only when a rule needs the answer."""

    def used(self) -> Collection[str]:
        """The tools that have been allowed to start, in the run's family and its session."""

    def spent(self, rule_id: str, per: str | None, window_seconds: float | None) -> Decimal:
        """What has been charged to a limit. Ask in the order of rule ids, because asking takes a lock."""

    def stands(self, text: str, layer: str = "") -> bool:
        """Whether the text occurs, as whole words, in the user's prompt or in a trusted tool's result.

        `layer` is the key name of the agent whose own file asks, since each file says for itself what is trusted.
        """


@dataclass(frozen=True, slots=True)
class Charge:
    """What an action adds to a limit if it goes ahead."""

    rule_id: str
    per: str | None
    amount: Decimal


@dataclass(frozen=True, slots=True)
class Decision:
    """`rule_id` is None for an action that was allowed because nothing spoke against it."""

    verdict: str
    rule_id: str | None
    reason: str
    # What would have been decided had the shadow rules been in force, when that is stricter.
    shadow: "Decision | None" = None
    charges: tuple[Charge, ...] = ()
    # Whose yes each rule that asks needs, and the seconds that the shortest of those rules gives a person.
    quorums: tuple[Quorum, ...] = ()
    expires: float | None = None

    @property
    def asking(self) -> tuple[str, ...]:
        """The id of every rule that requires approval here."""
        return tuple(quorum.rule_id for quorum in self.quorums)


class _NoHistory:
    """The `Facts` of an action that nothing came before."""

    def used(self) -> Collection[str]:
        return ()

    def spent(self, rule_id: str, per: str | None, window_seconds: float | None) -> Decimal:
        return Decimal(0)

    def stands(self, text: str, layer: str = "") -> bool:
        return False


NO_HISTORY = _NoHistory()
