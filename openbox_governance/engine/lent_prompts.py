"""A gate may leave the run's prompt out while no rule reads it. If it turns out to be needed, the gate is asked for it.

The record's copy is masked, so it cannot stand in for the real one.
"""

from ..policy import Decision, Policy
from ..protocol.additions import VerdictAdditions
from ..protocol.events import GovernanceEvent
from ..protocol.verdicts import Verdict
from ..store import Transaction, runs
from .verdicts import wants_of

_SEND_IT = "The policy needs the run's prompt, which this event left out. Send it again with the prompt."


def needed_to_judge(tx: Transaction, policy: Policy, event: GovernanceEvent) -> Verdict | None:
    """Asks for it if a rule may read it, or if asking later would leave a new run without a record."""
    is_needed = _is_left_out(event) and (not wants_of(policy).prompt_unread or runs.find(tx, event.run_id) is None)
    return _send_again(policy) if is_needed else None


def needed_by_approver(policy: Policy, event: GovernanceEvent, ruled: Decision) -> Verdict | None:
    """Asks for it if a person is to be asked, who is shown the prompt."""
    return _send_again(policy) if ruled.verdict == "require_approval" and _is_left_out(event) else None


def _is_left_out(event: GovernanceEvent) -> bool:
    return bool(event.additions.prompt_left_out) and event.prompt is None


def _send_again(policy: Policy) -> Verdict:
    """Nothing is recorded, and it refuses until the event is resent."""
    return Verdict("block", _SEND_IT, additions=VerdictAdditions(wants=wants_of(policy), needs_prompt=True))
