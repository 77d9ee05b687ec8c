"""An event whose gate got no verdict in time. Its action has been refused, or has gone ahead, so it is only a fact."""

from dataclasses import replace

from ..policy import Decision
from . import approval_gate
from .actions import ALLOW
from .evaluation import Evaluation


def decide_late(evaluation: Evaluation, unscannable: Decision | None) -> Decision:
    """What the SDK did. If the action went ahead it counts, and the shadow says what the rules would have said."""
    additions = evaluation.event.additions
    evaluation.noted["late"] = True
    if additions.refused is not None:
        return evaluation.decide()
    evaluation.noted["unchecked"] = True
    if unscannable is not None or additions.clipped is not None:
        return ALLOW
    ruled = evaluation.decide()
    if additions.resumes is not None:
        ruled = approval_gate.with_approvals(evaluation, ruled)
    if ruled.verdict == "halt":
        evaluation.facts.halt(ruled.rule_id, ruled.reason)
    shadow = ruled.shadow if ruled.verdict == "allow" else ruled
    return replace(ALLOW, shadow=shadow, charges=ruled.charges)
