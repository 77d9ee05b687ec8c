"""Finds the rules that take a client's word for who it is."""

from .errors import Location, quote
from .policy import Policy

_WHY = (
    'reads "agent", which a client of the server can set to any name. Read "identity", the name of its key, '
    "in its place or beside it."
)


def trusted_agent_names(policy: Policy) -> list[tuple[Location, str]]:
    """A rule that also reads `identity` is left out, since it uses `agent` to tell one key's sub-agents apart."""
    return [
        (rule.place, f"rule {quote(rule.id)} {_WHY}")
        for rule in policy.rules
        if ("agent",) in rule.paths and ("identity",) not in rule.paths
    ]
