"""What a model call used and cost, and whether that is known at all."""

from ..policy import Policy
from ..policy.layers import layers_of
from ..protocol.events import GovernanceEvent, Usage
from .facts import RunFacts


def is_unknown(reply: GovernanceEvent) -> bool:
    """Whether the call may have used tokens that its completion does not report. No real call uses none."""
    if _is_free(reply):
        return False
    # A request that failed before the model answered is not billed, and must be free to retry.
    return reply.additions.billing == "partial" or (reply.status != "failed" and not reply.usage.tokens)


def count(policy: Policy, facts: RunFacts, reply: GovernanceEvent) -> dict[str, object]:
    """Add the call to its run's totals. Returns what to add to its record."""
    usage, unknown = reply.usage, reply.lacks("usage")
    tokens = usage.tokens
    if _is_free(reply) or (reply.status != "completed" and not (tokens or unknown)):
        return {}
    costs = [_cost(layer.policy, reply) for layer in layers_of(policy)]
    (cost, is_priced), (own_cost, is_own_priced) = costs[0], costs[-1]
    facts.count(
        tokens=tokens,
        uncounted_calls=int(unknown),
        cost_usd=cost or 0.0,
        unpriced_calls=int(not is_priced),
        own_cost_usd=own_cost or 0.0,
        own_unpriced_calls=int(not is_own_priced),
    )
    if unknown:
        return {"tokens": tokens or None, "cost_usd": cost or None, "usage_unknown": True}
    return {"tokens": tokens, "cost_usd": cost}


def _cost(policy: Policy, reply: GovernanceEvent) -> tuple[float | None, bool]:
    """The call's cost at one file's prices, and whether that is all of it."""
    usage = reply.usage
    cost = _priced(policy, reply.model, usage) if usage.cost_usd is None else usage.cost_usd
    if not reply.lacks("usage"):
        return cost, cost is not None
    # A cost that was worked out from missing tokens is only a floor, unless the model costs nothing.
    return cost, bool(cost and not usage.tokens) or policy.cost(reply.model, 1, 1) == 0


def _is_free(reply: GovernanceEvent) -> bool:
    return reply.additions.outcome == "not run" or reply.additions.billing == "free"


def _priced(policy: Policy, model: str, usage: Usage) -> float | None:
    """None unless the input is known apart from the output. No real call has no input."""
    given = int(usage.input_tokens or 0)
    if (not given and usage.tokens) or (usage.output_tokens is None and not usage.total_tokens):
        return 0.0 if policy.cost(model, 1, 1) == 0 else None
    # Some providers count reasoning only in the total, and bill it as output.
    output = max(int(usage.output_tokens or 0), usage.tokens - given)
    return policy.cost(model, given, output, int(usage.cached_input_tokens or 0))
