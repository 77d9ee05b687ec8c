"""What masks did to a recorded event, which a replay cannot work out again."""

from dataclasses import replace

from ..engine.evaluation import Evaluation
from ..policy import Action, Decision
from ..protocol.detached import work_in
from ..protocol.events import GovernanceEvent
from ..store.records import Record
from .hidden import UNKNOWN, masks_host


def forced_by_masks(record: Record, evaluation: Evaluation) -> Decision | None:
    """A verdict that no rule gave: a placeholder stood for nothing, or a hook could not change what it was shown."""
    policy, event = evaluation.policy, evaluation.event
    if record.body.get("unscreened") and record.verdict == "allow":
        return Decision("allow", record.rule_id, record.body["reason"])
    needs_mask = event.additions.cannot == "mask" and policy.redactor(
        "prompt" if event.kind == "prompt" else "tool_args"
    )
    if record.rule_id == "redact" and (policy.restores or needs_mask):
        return Decision("block", "redact", record.body["reason"])
    return None


def with_unknown_fields(action: Action, event: GovernanceEvent) -> Action:
    """A placeholder loses its shape when it is read as a host."""
    if action.event != "http" or not any(masks_host(span.get("http_url")) for span in work_in(event)):
        return action
    return replace(action, values={**action.values, "http": action.values["http"] | {"url": UNKNOWN, "host": UNKNOWN}})
