"""What a model call used and cost, and whether that is known at all."""

import math
from typing import Any

from ..policy import Policy
from ..store import facts
from .facts import RunFacts
from .incoming import Incoming


def is_unknown(reply: Incoming) -> bool:
    """Whether the call may have used tokens that its completion does not report. No real call uses none."""
    said = reply.metadata.get("billing")
    if reply.metadata.get("outcome") == "not run" or said == "free":
        return False
    # A request that failed before the model answered is not billed, and must be free to retry.
    return said == "partial" or (reply.event.get("status") != "failed" and not _tokens(reply))


def count(policy: Policy, family: RunFacts, reply: Incoming) -> dict[str, Any]:
    """Add the call to its run's totals. Returns what to add to its record."""
    tokens, unknown = _tokens(reply), reply.lacks("usage")
    if reply.metadata.get("outcome") == "not run" or reply.metadata.get("billing") == "free":
        return {}
    if reply.event.get("status") not in (None, "completed") and not (tokens or unknown):
        return {}
    cost = _figure(reply, "cost_usd")
    if cost is None:
        cost = _priced(policy, reply)
    is_priced = cost is not None
    if unknown:
        # A cost that was worked out from missing tokens is only a floor, unless the model costs nothing.
        is_priced = bool(cost and not tokens) or policy.cost(reply.model, 1, 1) == 0
        facts.note_use(family.tx, [_scope(family)], "tokens")
    family.count(tokens=tokens, cost_usd=cost or 0.0, unpriced_calls=int(not is_priced))
    if unknown:
        return {"tokens": tokens or None, "cost_usd": cost or None, "usage_unknown": True}
    return {"tokens": tokens, "cost_usd": cost}


def _priced(policy: Policy, reply: Incoming) -> float | None:
    """None unless the input is known apart from the output. No real call has no input."""
    given, made = int(_figure(reply, "input_tokens") or 0), _figure(reply, "output_tokens")
    if (not given and _tokens(reply)) or (made is None and not _figure(reply, "total_tokens")):
        return 0.0 if policy.cost(reply.model, 1, 1) == 0 else None
    # Some providers count reasoning only in the total, and bill it as output.
    output = max(int(made or 0), _tokens(reply) - given)
    return policy.cost(reply.model, given, output, int(_figure(reply, "cached_input_tokens") or 0))


def has_uncounted_tokens(family: RunFacts) -> bool:
    return bool(facts.used_tools(family.tx, [_scope(family)]))


def _scope(family: RunFacts) -> str:
    """The runs table has no column for this, so it is kept with the run's other facts."""
    return f"uncounted {family.run.root_id}"


def _tokens(reply: Incoming) -> int:
    parts = (_figure(reply, "input_tokens") or 0) + (_figure(reply, "output_tokens") or 0)
    return int(_figure(reply, "total_tokens") or parts)


def _figure(reply: Incoming, name: str) -> float | None:
    usage = reply.output.get("usage") if isinstance(reply.output, dict) else None
    value = reply.event.get(name, usage.get(name) if isinstance(usage, dict) else None)
    # A negative figure would refill a budget.
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        return None
    return min(value, 1e12)
