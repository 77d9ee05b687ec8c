"""`fold_repeats`: which verdicts the kernel may reuse, and how its counts of repeats are recorded."""

from ..operations import kinds_of
from ..policy import Decision
from ..protocol.repeats import repeated_key
from ..store import records
from .actions import is_model_traffic
from .arrivals import decision_in
from .evaluation import Evaluation
from .late_events import decide_late

_LOCAL_MARKS = ("local", "disputed", "unfounded")


def is_reusable(evaluation: Evaluation, ruled: Decision) -> bool:
    """Whether the same work would get the same verdict again, and add to nothing. `ruled` is before any grant."""
    event, policy = evaluation.event, evaluation.policy
    if event.kind != "operation" or not policy.fold_repeats or is_model_traffic(event):
        return False
    kinds = {kind for span in event.spans for kind in kinds_of(span)}
    is_plain = ruled.verdict == "allow" and ruled.shadow is None
    return is_plain and not any(policy.reads_history(kind, event.name) for kind in kinds)


def decide_repeats(evaluation: Evaluation, unscannable: Decision | None) -> Decision:
    """The repeats have run, so they are recorded with the verdict that they reused, and with its policy."""
    event, key = evaluation.event, repeated_key(evaluation.event)
    for first in records.with_key(evaluation.facts.tx, event.run_id, key) if key else ():
        if first.verdict == "allow":
            evaluation.noted["policy"] = first.body["policy"]
            evaluation.noted |= {mark: first.body[mark] for mark in _LOCAL_MARKS if mark in first.body}
            return decision_in(first)
    return decide_late(evaluation, unscannable)
