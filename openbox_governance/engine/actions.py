"""What a policy is asked about an event."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..operations import views_of
from ..operations.local import IS_ALTERNATIVE, IS_UNCOUNTED, NOTES, WHY_UNKNOWN
from ..operations.sql.verbs import verb_counts
from ..policy import Action, Decision, Facts, Policy
from ..policy.decisions import Charge
from ..policy.limits import WithCharges
from ..policy.quorum import merged
from ..policy.rules import VERDICTS
from ..protocol.detached import work_in
from ..protocol.events import MODEL_CALL, GovernanceEvent
from ..protocol.repeats import repeats_in

ALLOW = Decision("allow", None, "")


def actions_of(event: GovernanceEvent, known: Mapping[str, object]) -> list[Action]:
    """`known` holds what the event does not: `agent`, `run`, and where needed `prompt` and a result's `args`."""
    kind, name = event.kind, event.name
    values = {**known, "context": event.context}
    if (prompt := event.prompt) is not None:
        values["prompt"] = prompt
    if kind == "tool":
        return [Action("tool", name, values | {"tool": name, "args": event.input}), *_work_of(event, values)]
    if kind == "tool_result" and event.has_output:
        return [Action("tool_result", name, values | {"tool": name, "result": event.output})]
    if kind in ("model", "reply"):
        values["model"] = None if event.lacks("model") else event.model
    if kind == "model":
        return [Action("prompt", None, values), Action("model", None, values)]
    if kind == "reply" and ((text := event.reply_text) is not None or event.has_output):
        return [Action("reply", None, values | {"reply": text})]
    if kind == "operation" and not is_model_traffic(event):
        return _work_of(event, values)
    if kind == "prompt":
        return [Action("run", None, values), Action("prompt", None, values)]
    return [Action("run", None, values)] if kind == "run_started" else []


def _work_of(event: GovernanceEvent, values: dict[str, object]) -> list[Action]:
    if not (spans := work_in(event)):
        return []
    seen = [view for span in spans if span.get("stage") != "completed" for view in views_of(span)]
    scripts = {(view["statement"], view.get("system")) for _, view in seen if ";" in view.get("statement", "")}
    counts = {script: verb_counts(script[0], script[1]) for script in scripts}
    repeats = repeats_in(event) or 1
    return [_operation(work, event.name, values, view, repeats * _times(view, counts)) for work, view in seen]


def decide_all(policy: Policy, actions: Sequence[Action], facts: Facts) -> Decision:
    """The strictest decision, with what each of them would charge and whom each would ask."""
    if len(actions) < 2:
        return policy.decide(actions[0], facts) if actions else ALLOW
    decisions: list[Decision] = []
    so_far = WithCharges(facts)
    once: dict[Charge, None] = {}
    # Each of a script's commands and redirections is work of its own, and so is each file that a call declares.
    is_script = actions[0].event == "process" or (actions[0].event == "tool" and actions[1].event != "http")
    for alternatives in _alternatives(actions):
        decided = [policy.decide(action, so_far) for action in alternatives]
        decisions += decided
        charges = [charge for decision in decided for charge in decision.charges]
        if is_script or _adds_up(alternatives[0]):
            so_far.add(_largest(charges))
        else:
            once |= dict.fromkeys(charges)
    strictest = max(decisions, key=_strictness)
    shadows = [decision.shadow for decision in decisions if decision.shadow is not None]
    return Decision(
        strictest.verdict,
        strictest.rule_id,
        strictest.reason,
        shadow=max(shadows, key=_strictness, default=None),
        charges=(*once, *(Charge(*account, amount) for account, amount in so_far.totals.items())),
        quorums=merged(quorum for decision in decisions for quorum in decision.quorums),
        expires=min((decision.expires for decision in decisions if decision.expires is not None), default=None),
    )


def _alternatives(actions: Sequence[Action]) -> list[list[Action]]:
    """The actions in groups. Of each group, one happens."""
    groups: list[list[Action]] = []
    for action in actions:
        if not (action.is_alternative and groups):
            groups.append([])
        groups[-1].append(action)
    return groups


def _largest(charges: list[Charge]) -> list[Charge]:
    """The largest charge to each account."""
    largest: dict[tuple[str, str | None], Charge] = {}
    for charge in charges:
        account = charge.rule_id, charge.per
        largest[account] = max(largest.get(account, charge), charge, key=lambda each: each.amount)
    return list(largest.values())


def _operation(event: str, tool: str | None, values: dict[str, object], view: dict[str, Any], times: int) -> Action:
    values = values | {"tool": tool, event: {name: value for name, value in view.items() if name not in NOTES}}
    counted = None if IS_UNCOUNTED in view else times
    return Action(event, tool, values, counted, view.get(WHY_UNKNOWN, ""), IS_ALTERNATIVE in view)


def _times(view: Mapping[str, Any], counts: Mapping[tuple[object, object], Mapping[str, int]]) -> int:
    return counts.get((view.get("statement"), view.get("system")), {}).get(view.get("operation", ""), 1)


def _adds_up(action: Action) -> bool:
    """A statement and a deleted path are each work of their own. A URL's readings and a rename are one."""
    if action.event == "file":
        return bool(action.values.get("file", {}).get("operation") == "delete")
    return action.event == "db"


def _strictness(decision: Decision) -> tuple[int, bool]:
    return VERDICTS.index(decision.verdict), decision.rule_id is not None


def is_model_traffic(operation: GovernanceEvent) -> bool:
    """Our kernel says so itself, because a tool may have the name of a model call."""
    said = operation.additions.recorded_only
    return operation.name == MODEL_CALL if said is None else said
