"""A gate may leave the run's prompt out while no rule reads it. If it turns out to be needed, the gate is asked for it.

The record's copy is masked, so it cannot stand in for the real one.
"""

from ..policy import Decision
from ..protocol.additions import VerdictAdditions
from ..protocol.verdicts import Verdict
from .evaluation import Evaluation
from .verdicts import wants_of

_SEND_IT = "The policy needs the run's prompt, which this event left out. Send it again with the prompt."


def ask_for_prompt(evaluation: Evaluation, ruled: Decision | None = None) -> Verdict | None:
    """The answer to an event that cannot be judged as it is. Nothing is recorded, and it refuses until it is resent.

    Without `ruled`, a rule may read the prompt. With it, a person is to be asked, and is shown the prompt.
    """
    event = evaluation.event
    if not event.additions.prompt_left_out or event.prompt is not None:
        return None
    wants = wants_of(evaluation.policy)
    if wants.prompt_unread and (ruled is None or ruled.verdict != "require_approval"):
        return None
    return Verdict("block", _SEND_IT, additions=VerdictAdditions(wants=wants, needs_prompt=True))
