"""An event that its agent has allowed itself. Its action has gone ahead, so the server takes it as a fact."""

import re
from dataclasses import replace

from ..policy import Decision, PolicyError, Unscannable
from ..protocol.events import GovernanceEvent, start_key
from ..protocol.reading import BadEvent
from ..protocol.repeats import repeated_key, repeats_in
from ..protocol.verdicts import Verdict
from ..store import Transaction, records
from ..store.runs import Run
from . import grants, redaction
from .actions import ALLOW
from .arrivals import RESULTS
from .evaluation import Evaluation
from .kept_policies import kept_policy
from .policy_set import PolicySet
from .runs import close_rows_later, close_rows_now
from .subjects import subject_of

_DIGEST = re.compile("[0-9a-f]{64}")
_STARTS = ("prompt", "tool", "model", "operation")
_CLIPPED = Decision("block", None, "It came without its content, so it cannot be judged.")
_OTHER_MASKS = Decision("allow", "redact", "The server's policy masks it, and the agent's did not mask it alike.")


def require_sound_mark(event: GovernanceEvent) -> None:
    if not _DIGEST.fullmatch(str(event.additions.local_policy)) or event.kind not in (*_STARTS, *RESULTS):
        raise BadEvent(
            '"metadata.local_policy" is for the start or the result of an action, and must be a policy\'s digest'
        )


def decide_local(
    policies: PolicySet, evaluation: Evaluation, unscannable: Decision | None, redacted: object
) -> Decision:
    """It is allowed and counts. If the server would have said otherwise, it is disputed, and that is its shadow."""
    event, facts = evaluation.event, evaluation.facts
    digest = evaluation.noted["local"] = str(event.additions.local_policy)
    is_current = digest == evaluation.policy.digest
    is_founded = policies.is_shared if is_current else policies.may_have_shared(facts.tx, digest, facts.run.identity)
    if is_founded:
        # It may have waited in the outbox, and that time was not the run's.
        facts.seconds = event.additions.local_seconds
    ruled = facts.halted() or unscannable or (evaluation.decide() if event.additions.clipped is None else _CLIPPED)
    # Under this very policy, an agent leaves limits and approvals to the server.
    if not is_founded or (is_current and (ruled.charges or ruled.verdict == "require_approval")):
        evaluation.noted["unfounded"] = evaluation.noted["disputed"] = True
    ruled = _with_grants(evaluation, ruled)
    if ruled.verdict == "allow" and (redacted is None or _was_masked_alike(evaluation, redacted)):
        return ruled
    evaluation.noted["disputed"] = True
    if ruled.verdict == "halt" and facts.run.ended_at is None:
        facts.halt(ruled.rule_id, ruled.reason)
    return replace(ALLOW, shadow=_OTHER_MASKS if ruled.verdict == "allow" else ruled, charges=ruled.charges)


def note_outcome(evaluation: Evaluation, verdict: Verdict) -> None:
    """Tell the agent of a dispute, and keep out of the record what only the server's policy would have done."""
    verdict.additions.disputed = "disputed" in evaluation.noted
    if evaluation.event.additions.local_policy != evaluation.policy.digest:
        evaluation.noted.pop("withheld_by", None)


def is_taken_after_end(tx: Transaction, run: Run, event: GovernanceEvent) -> bool:
    """Whether a run that has been closed still takes this event: a local start, or the end of one that came late."""
    if event.kind == "run_ended":
        close_rows_now(tx, run)  # its agent has nothing more to say
        return False
    if event.kind in _STARTS:
        repeated = records.find(tx, run.run_id, repeated_key(event) or "") if repeats_in(event) else None
        is_taken = event.additions.local_policy is not None or bool(repeated and "local" in repeated.body)
    elif event.kind in (*RESULTS, "operation_result"):
        is_call = event.kind in RESULTS
        key = start_key(event.activity_id) if is_call else f"operation {event.activity_id} {event.span_id}"
        start = records.find(tx, run.run_id, key)
        is_taken = bool(start and start.body.get("after_end")) and records.find(tx, run.run_id, event.key) is None
    else:
        is_taken = False
    if is_taken:
        close_rows_later(tx, run)
    return is_taken


def _with_grants(evaluation: Evaluation, ruled: Decision) -> Decision:
    if ruled.verdict != "require_approval":
        return ruled
    given, unanswered = grants.covering(evaluation, subject_of(evaluation), grants.quorums_of(ruled))
    return ruled if unanswered else grants.granted(evaluation, ruled, given)


def _was_masked_alike(evaluation: Evaluation, redacted: object) -> bool:
    event = evaluation.event
    if event.additions.local_policy == evaluation.policy.digest:
        return True
    try:
        held = kept_policy(evaluation.facts.tx, str(event.additions.local_policy))
        return held is not None and redaction.for_receiver(held, event) == redacted
    except (PolicyError, Unscannable):
        return False
