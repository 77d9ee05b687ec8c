"""A person's own words, on their way into the record."""

import functools

from ..policy import Policy, load_policy_text
from ..store import Transaction, records
from . import redaction


def masked_words(tx: Transaction, run_id: str, words: str | None) -> str | None:
    """Masked by the policy that last judged the run, since whoever decides may have no policy file."""
    if not words:
        return None
    judged_by = (record.body.get("policy") for record in reversed(records.of_run(tx, run_id)))
    digest = next(filter(None, judged_by), "")
    kept = records.policy_text(tx, digest)
    return str(redaction.mask(_policy(kept), redaction.storable(words))) if kept else None


@functools.lru_cache(maxsize=4)
def _policy(text: str) -> Policy:
    return load_policy_text(text)
