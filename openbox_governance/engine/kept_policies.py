"""The policies that the store keeps, by the digest that a record names."""

import functools

from ..policy import Policy, load_policy_text
from ..store import Transaction, records


def kept_policy(tx: Transaction, digest: str) -> Policy | None:
    """None if the store has no such policy. Raises `PolicyError` if this version cannot read it."""
    text = records.policy_text(tx, digest)
    return _loaded(text) if text else None


@functools.lru_cache(maxsize=16)
def _loaded(text: str) -> Policy:
    return load_policy_text(text)
