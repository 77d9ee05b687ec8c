"""The policies that the store keeps, by the digest that a record names."""

import functools

from ..policy import Policy, load_policy_text
from ..policy.layers import LayeredPolicy
from ..store import Transaction, policies, policy_states, records
from ..store.policies import Layers, layers_in


def kept_policy(tx: Transaction, digest: str) -> Policy | None:
    """None if the store has no such policy. Raises `PolicyError` if this version cannot read it."""
    text = records.policy_text(tx, digest)
    if (layers := layers_in(text)) is None:
        return _loaded(text) if text else None
    base, own = records.policy_text(tx, layers.base), records.policy_text(tx, layers.own)
    return layered(_loaded(base), layers.key_name, _loaded(own)) if base and own else None


def latest_digest(tx: Transaction) -> str:
    """That of the server's base policy, or else of the policy that was last new to the store. Empty if it has none."""
    if served := policy_states.find(tx, policy_states.SERVER):
        return served.digest
    first_used = policies.files(tx)
    return max(first_used, key=lambda digest: first_used[digest] or 0, default="")


@functools.lru_cache(maxsize=16)
def layered(base: Policy, key_name: str, own: Policy) -> Policy:
    return LayeredPolicy(Layers(base.digest, key_name, own.digest).text, base, key_name, own)


@functools.lru_cache(maxsize=16)
def _loaded(text: str) -> Policy:
    return load_policy_text(text)
