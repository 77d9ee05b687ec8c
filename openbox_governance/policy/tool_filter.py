"""What a call to a tool can hope for, whatever its arguments and whatever came before."""

from collections.abc import Iterable

from .rules import DEFAULT_ID, Rule


def ways_through(rules: Iterable[Rule], default: str) -> list[frozenset[str]]:
    """For each way that a call might pass these rules, the ids of those whose approval it would need."""
    enforced = [rule for rule in rules if not rule.shadow]
    certain = [rule for rule in enforced if rule.when is None and rule.limit is None and not rule.after]
    if any(rule.verdict in ("block", "halt") for rule in certain):
        return []
    if asking := frozenset(rule.id for rule in certain if rule.verdict == "require_approval"):
        return [asking]
    verdicts = {rule.id: rule.verdict for rule in enforced} | {DEFAULT_ID: default}
    if "allow" in verdicts.values():
        return [frozenset()]
    return [frozenset({name}) for name, verdict in verdicts.items() if verdict == "require_approval"]
