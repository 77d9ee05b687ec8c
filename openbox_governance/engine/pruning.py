"""Forgetting what limits and `after` have counted, once no rule can read it.

Agents with different policies may share a store, and a policy may be rolled back. So every policy that the store has
ever held counts as one that may still read.
"""

import functools
import math
from dataclasses import dataclass, field

from ..policy import Policy, PolicyError
from ..policy.layers import layers_of
from ..store import Store, Transaction, pruning, reservations
from ..store.clock import now
from ..store.database import again_after_deadlock
from .kept_policies import kept_policy
from .vault import drop_expired

# One transaction deletes from at most this many accounts, or this many uses.
BATCH = 100
# Another machine's clock may be behind this one's, and its windows with it.
_SKEW_SECONDS = 300


@dataclass(slots=True)
class _Readers:
    """What the rules of all the store's policies can read."""

    # By rule id, the longest window in seconds. None stands for a rule that is not known, and so could be any.
    windows: dict[str | None, float] = field(default_factory=dict)
    # The ids of the rules that have had a limit with no window, again with None for any.
    lifelong: set[str | None] = field(default_factory=set)
    with_after: list[Policy] = field(default_factory=list)

    def add(self, policy: Policy) -> None:
        for rule in policy.rules:
            if rule.limit is not None:
                for name in (rule.id, None):
                    self.windows[name] = max(self.windows.get(name, 0), rule.limit.window or 0)
                    if rule.limit.window is None:
                        self.lifelong.add(name)
        files = [layer.policy for layer in layers_of(policy)]
        self.with_after += [file for file in files if any(rule.after for rule in file.rules)]

    def is_awaited(self, tool: str) -> bool:
        """Whether an `after` selects this tool."""
        return any(
            each.tools.selects(rule.after, tool) for each in self.with_after for rule in each.rules if rule.after
        )


def prune_facts(store: Store, before: int) -> str | None:
    """Delete what is older than `before` and beyond every rule's reach. Returns why nothing was, if that is so."""
    drop_expired(store)
    readers = _Readers()
    with store.read() as tx:
        digests = pruning.policy_digests(tx)
    for digest in digests:
        try:
            with store.read() as tx:
                policy = kept_policy(tx, digest)
        except PolicyError:
            policy = None
        if policy is None:
            return f"this version cannot read policy {digest[:12]}, so it cannot tell what its rules need"
        readers.add(policy)
    before = min(before, now())
    _prune_charges(store, readers, before)
    _prune_uses(store, readers, before)
    return None


def _prune_charges(store: Store, readers: _Readers, before: int) -> None:
    with store.read() as tx:
        reserved = reservations.accounts(tx)

    def horizon(rule_id: str | None) -> int:
        window = readers.windows.get(rule_id, 0)
        return min(before, max(now() - math.ceil((window + _SKEW_SECONDS) * 1e6), 0)) if window else before

    @again_after_deadlock
    def drop(accounts: list[tuple[str, str | None]]) -> None:
        with store.write() as tx:
            for account, rule_id in accounts:
                keeps_total = rule_id in readers.lifelong or account in reserved
                pruning.drop_charges(tx, account, horizon(rule_id), keeps_total=keeps_total)

    last = ""
    while True:
        with store.read() as tx:
            page = pruning.accounts_after(tx, last, BATCH)
        if not page:
            return
        old = [(account, rule_id) for account, rule_id, first in page if first < horizon(rule_id)]
        drop(sorted(old, key=lambda each: each[1] or ""))  # by rule id, as the gate takes its locks
        last = page[-1][0]


def _prune_uses(store: Store, readers: _Readers, before: int) -> None:
    is_awaited, last = functools.lru_cache(maxsize=4096)(readers.is_awaited), ("", "")
    with store.read() as tx:
        still_open = pruning.open_roots(tx)

    def is_unread(tx: Transaction, scope: str, tool: str) -> bool:
        if (run_id := pruning.run_of(scope)) is None:
            return not is_awaited(tool)  # a session can go on at any time
        return run_id not in still_open and pruning.ended_before(tx, run_id, before)

    @again_after_deadlock
    def drop(uses: list[tuple[str, str]]) -> None:
        with store.write() as tx:
            pruning.drop_uses(tx, uses, before)

    while True:
        with store.read() as tx:
            page = pruning.uses_after(tx, last, BATCH)
            unread = [(scope, tool) for scope, tool, at in page if at < before and is_unread(tx, scope, tool)]
        if not page:
            return
        drop(unread)
        last = page[-1][:2]
