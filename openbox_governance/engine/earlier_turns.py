"""A chat's earlier turns, which a model call sends along: prompts to withhold, and tool results to mask."""

from ..policy import Action
from ..protocol.events import GovernanceEvent
from .evaluation import Evaluation
from .redaction import Masks


def withheld_prompts(evaluation: Evaluation) -> dict[str, str]:
    """The earlier prompts that the model may not see, each with the id of the rule that refuses it."""
    event, policy, facts = evaluation.event, evaluation.policy, evaluation.facts
    answered, unanswered = event.additions.answered_prompts or [], event.additions.unanswered_prompts or []
    if not (answered or unanswered):
        return {}
    # What a person decided outranks the look of the chat: a reply may be the application's own apology.
    decided = facts.approvals_of([*answered, *unanswered]) if policy.asks_about_prompts else {}
    values = evaluation.known() | {"context": event.context, "model": None if event.lacks("model") else event.model}
    kinds = ("prompt",) if evaluation.leaves_model_unjudged else ("prompt", "model")
    withheld = {}
    for text, has_reply in (dict.fromkeys(answered, True) | dict.fromkeys(unanswered, False)).items():
        # A hook may add a message behind the run's own prompt, which has just passed its gate.
        was_answered = facts.has_passed(text) or decided.get(text, has_reply)
        for kind in kinds:
            action = Action(kind, None, values | {"prompt": text})
            if (rule_id := policy.rule_against_earlier(action, facts, was_answered=was_answered)) is not None:
                withheld[text] = rule_id
    return withheld


def masked_results(masks: Masks, event: GovernanceEvent) -> list[object] | None:
    """The tool results under the masks of results, and an earlier run's under those of prompts too.

    None if they have nothing to mask.
    """
    if event.kind != "model" or not (sent := event.additions.earlier_results):
        return None
    masked: list[object] = redactor.mask(sent) if (redactor := masks.redactor("tool_result")) is not None else sent
    earlier = masked[: max(len(sent) - (event.additions.own_results or 0), 0)]
    if (redactor := masks.redactor("prompt")) is not None and (again := redactor.mask(earlier)) is not earlier:
        masked = [*again, *masked[len(earlier) :]]
    return None if masked is sent else masked
