"""From the policy's decision to the verdict, with what our kernel must know to carry it out."""

import functools
from typing import cast

from ..policy import Decision, Policy
from ..policy.decisions import OPERATIONS
from ..policy.errors import quote
from ..policy.layers import layers_of
from ..policy.redaction.placeholders import has_placeholder
from ..policy.redaction.restores import ISSUING_PLACES
from ..protocol.additions import VerdictAdditions, Wants
from ..protocol.events import GovernanceEvent
from ..protocol.verdicts import RUN_HAS_ENDED, Verdict, VerdictKind
from . import redaction
from .arrivals import RESULTS
from .earlier_turns import withheld_prompts
from .evaluation import Evaluation
from .provenance import TRUSTED


def verdict_of(evaluation: Evaluation, decision: Decision, recorded: GovernanceEvent, redacted: object) -> Verdict:
    """`recorded` is the event as the record keeps it, and `redacted` is what its receiver may have."""
    policy, event = evaluation.policy, evaluation.event
    additions = VerdictAdditions(wants=wants_of(policy))
    may_go_ahead = decision.verdict in ("allow", "require_approval")
    if decision.verdict == "require_approval":
        additions.approval_id = evaluation.approval_id
    if may_go_ahead and event.kind == "tool":
        _for_tool(additions, policy, str(event.name))
        additions.warning = _unrestored(policy, event)
    elif may_go_ahead and event.kind == "model":
        _for_model(additions, evaluation)
    if policy.redactor("record") is not None:
        _for_observers(additions, event, recorded)
    else:
        additions.recorded_context = event.context or None
    kind = cast(VerdictKind, decision.verdict)
    return Verdict(
        kind, decision.reason, decision.rule_id, None, redacted if may_go_ahead else None, additions=additions
    )


def run_has_ended(*, is_on_record: bool) -> Verdict:
    return Verdict("halt", RUN_HAS_ENDED, additions=VerdictAdditions(on_record=is_on_record or None))


@functools.lru_cache(maxsize=64)
def wants_of(policy: Policy) -> Wants:
    # An approver is shown the prompt. An output is counted as it arrives, so it cannot be sent again for that.
    asks_about_output = any(rule.verdict == "require_approval" and rule.event in RESULTS for rule in policy.rules)
    return Wants(
        notes=True,
        prompt=True,
        prompt_unread=not (policy.reads("prompt") or asks_about_output),
        history=bool(policy.redactor("prompt") or policy.restores),
        earlier_prompts=policy.judges_earlier_prompts,
        earlier_results=bool(policy.redactor("prompt") or policy.redactor("tool_result")),
        masked_errors=policy.redactor("record") is not None,
        restores=bool(policy.restores),
        schemas=policy.asks_about_tools,
        operations=tuple(kind for kind in OPERATIONS if kind in policy.events),
    )


def reads_output(policy: Policy, completion: GovernanceEvent) -> bool:
    """Whether a rule, a mask or a budget may need this completion before its caller goes on."""
    if completion.kind == "tool_result":
        return policy.judges("tool_result", completion.name) or policy.vouches or _masks_results(policy)
    if completion.kind == "reply":
        return policy.judges("reply", None) or policy.needs_usage or _changes_replies(policy)
    return False


def _masks_results(policy: Policy) -> bool:
    """Any result may hold a value that was issued, whatever `in` says."""
    return bool(policy.redactor("tool_result") or policy.restores)


def _changes_replies(policy: Policy) -> bool:
    return bool(policy.redactor("reply") or policy.restores.in_reply)


def _unrestored(policy: Policy, call: GovernanceEvent) -> str | None:
    """A warning if the tool is about to get one of the model's masks in the place of a value."""
    if not (labels := _masked_for_model(policy)) or not has_placeholder(labels, call.input):
        return None
    tool = quote(redaction.mask(policy, str(call.name)))
    return (
        f"The tool {tool} was given a mask's placeholder, and not the real value. If it needs the value, name it in "
        f"that mask's `restore` in the policy, as in restore: [{{tool: {tool}, args: [...]}}]."
    )


@functools.lru_cache(maxsize=64)
def _masked_for_model(policy: Policy) -> frozenset[str]:
    return frozenset(kind.label for each in map(policy.redactor, ISSUING_PLACES) if each for kind in each.kinds)


def _for_tool(additions: VerdictAdditions, policy: Policy, tool: str) -> None:
    judges_result = policy.judges("tool_result", tool)
    vouches = policy.vouches and any(TRUSTED in layer.policy.labels(tool) for layer in layers_of(policy))
    if judges_result or vouches or _masks_results(policy):
        additions.await_completion = True
    if judges_result or policy.vouches or policy.restores:
        additions.repeat_args = True


def _for_model(additions: VerdictAdditions, evaluation: Evaluation) -> None:
    policy = evaluation.policy
    if policy.judges("reply", None) or _changes_replies(policy):
        additions.await_completion = True
    elif policy.needs_usage:
        # The next gate needs this call's tokens. Its text is not judged, so a stream can flow.
        additions.await_completion = additions.usage_only = True
    additions.needs_usage = policy.needs_usage or None
    additions.model_unjudged = evaluation.leaves_model_unjudged or None
    if withheld := withheld_prompts(evaluation):
        additions.withheld = list(withheld)
        evaluation.noted["withheld_by"] = list(withheld.values())
    if policy.needs_usage:
        known = evaluation.known()
        warnings = (layer.policy.bounds.warning(layer.values(known)["run"]) for layer in layers_of(policy))
        additions.warning = next(filter(None, warnings), None)


def _for_observers(additions: VerdictAdditions, event: GovernanceEvent, recorded: GovernanceEvent) -> None:
    """The masked copies that listeners and spans may show."""
    if recorded.additions.clipped is not None:
        additions.recorded = {}
        return
    additions.recorded_context = recorded.additions.context or {}
    if event.kind in ("tool", "model"):
        additions.recorded = recorded.input
    elif recorded.spans:
        additions.recorded = recorded.spans[0]
