"""One rule, and how it is read from the file."""

from dataclasses import dataclass

from .approvers import APPROVER_KEYS, Approvers, read_count, read_from
from .budgets import CONTEXT_ID
from .conditions import Bindings, Condition, InvalidCondition, Undecidable
from .decisions import VARIABLES, Decision
from .document import Node
from .errors import Location, quote
from .limits import Limit
from .named_patterns import Patterns, written_out
from .quorum import Groups, Quorum
from .scalars import duration, number
from .tools import ToolPattern, read_patterns

VERDICTS = ("allow", "require_approval", "block", "halt")
"""From the mildest to the strictest."""

STRICTNESS = {verdict: rank for rank, verdict in enumerate(VERDICTS)}
MODES = ("enforce", "shadow")
DEFAULT_ID = "default"
RULE_KEYS = ("id", "event", "tool", "after", "when", "limit", "verdict", "reason", "expires", "approvers", "mode")
LIMIT_KEYS = ("sum", "per", "window", "max")

_KEPT_IDS = {DEFAULT_ID: "the default", CONTEXT_ID: "a missing context", "redact": "redaction"}
_DOES = {
    "allow": "allows this",
    "require_approval": "requires approval for this",
    "block": "blocks this",
    "halt": "halts the run",
}


@dataclass(frozen=True, slots=True)
class Rule:
    """One entry of `rules:`, checked and compiled."""

    id: str
    place: Location
    event: str
    tools: tuple[ToolPattern, ...]
    after: tuple[ToolPattern, ...]
    when: Condition | None
    limit: Limit | None
    expires: float | None
    shadow: bool
    # What it decides when it matches.
    decision: Decision
    # What its expressions read, such as ("args", "amount").
    paths: frozenset[tuple[str, ...]]
    # It reads the run's cost, without checking `unpriced_calls` to see whether that cost is complete.
    trusts_cost: bool
    approvers: Approvers | None = None

    @property
    def verdict(self) -> str:
        return self.decision.verdict

    @property
    def reads_history(self) -> bool:
        """Whether what it says of an action can depend on what came before."""
        reads_run = any(path[0] == "run" for path in self.paths)
        return self.limit is not None or bool(self.after) or reads_run or (self.when is not None and self.when.vouches)

    def judges_earlier_prompt(self, was_answered: bool) -> bool:
        """Whether it can withhold an earlier prompt of a chat. One that got a reply has passed limits and approvals."""
        if self.shadow or self.verdict == "allow" or self.event not in ("prompt", "model"):
            return False
        reads_prompt = ("prompt",) in self.paths
        if was_answered:
            return reads_prompt and self.limit is None and self.verdict != "require_approval"
        return reads_prompt or (self.event == "prompt" and self.verdict == "require_approval")

    def quorum(self, bindings: Bindings) -> Quorum:
        """Whose yes it needs when it asks. Raises `Undecidable`."""
        if self.approvers is None:
            return Quorum(self.id, self.decision.reason)
        return self.approvers.quorum(self.id, self.decision.reason, bindings)

    def failure(self, cause: Undecidable, explanation: str = "") -> Decision:
        return Decision("block", self.id, f"Rule {quote(self.id)} cannot be evaluated: {cause}. {explanation}".rstrip())


def read_rule(node: Node, mode: str, groups: Groups, patterns: Patterns) -> Rule:
    name = node.peek("id")
    what = f"rule {quote(name)}" if name else "this rule"
    fields = node.fields(what, RULE_KEYS)
    node.require(what, id="big-refund", verdict="block")
    of = {key: f'"{key}" of {what}' for key in fields}
    rule_id = fields["id"].text(of["id"])
    if kept := "budgets" if rule_id.startswith("budgets.") else _KEPT_IDS.get(rule_id):
        raise fields["id"].place.error(f"the id {quote(rule_id)} is kept for {kept}. Choose another.")
    event = fields["event"].choice(of["event"], VARIABLES) if "event" in fields else "tool"
    if "tool" in fields and "tool" not in VARIABLES[event]:
        raise fields["tool"].place.error(f'{what} judges a {event}, which has no tool. Remove "tool", or use "after".')
    verdict = fields["verdict"].choice(of["verdict"], VERDICTS)
    if "expires" in fields and verdict != "require_approval":
        raise fields["expires"].place.error(f'{what} asks nobody, so nothing can expire. Remove "expires".')
    if "approvers" in fields and verdict != "require_approval":
        raise fields["approvers"].place.error(f'{what} asks nobody. Remove "approvers", or use require_approval.')
    approvers = None
    if "approvers" in fields:
        approvers = _approvers(fields["approvers"], of["approvers"], event, groups, patterns)
    when = _expression(fields["when"], of["when"], event, patterns) if "when" in fields else None
    limit = _limit(fields["limit"], f"the limit of {what}", event, patterns) if "limit" in fields else None
    expressions = (when, *((limit.sum, limit.per) if limit else ()), approvers.excluding if approvers else None)
    paths = frozenset(path for expression in expressions if expression for path in expression.paths)
    usual = f"Rule {quote(rule_id)} {_DOES[verdict]}{', because its limit would be passed' if limit else ''}."
    return Rule(
        id=rule_id,
        place=node.place,
        event=event,
        tools=read_patterns(fields["tool"], of["tool"]) if "tool" in fields else (),
        after=read_patterns(fields["after"], of["after"]) if "after" in fields else (),
        when=when,
        limit=limit,
        expires=duration(fields["expires"], of["expires"]) if "expires" in fields else None,
        shadow=(fields["mode"].choice(of["mode"], MODES) if "mode" in fields else mode) == "shadow",
        decision=Decision(verdict, rule_id, fields["reason"].text(of["reason"]) if "reason" in fields else usual),
        paths=paths,
        trusts_cost=("run", "cost_usd") in paths and ("run", "unpriced_calls") not in paths,
        approvers=approvers,
    )


def _limit(node: Node, what: str, event: str, patterns: Patterns) -> Limit:
    fields = node.fields(what, LIMIT_KEYS)
    node.require(what, max="200")
    return Limit(
        sum=_expression(fields["sum"], f'"sum" in {what}', event, patterns) if "sum" in fields else None,
        per=_expression(fields["per"], f'"per" in {what}', event, patterns) if "per" in fields else None,
        window=duration(fields["window"], f'"window" in {what}') if "window" in fields else None,
        max=number(fields["max"], f'"max" in {what}', whole="sum" not in fields),
    )


def _approvers(node: Node, what: str, event: str, groups: Groups, patterns: Patterns) -> Approvers:
    fields = node.fields(what, APPROVER_KEYS)
    return Approvers(
        groups=read_from(fields["from"], f'"from" in {what}', groups) if "from" in fields else {},
        count=read_count(fields["count"], f'"count" in {what}') if "count" in fields else 1,
        excluding=_expression(fields["not"], f'"not" in {what}', event, patterns) if "not" in fields else None,
    )


def _expression(node: Node, what: str, event: str, patterns: Patterns) -> Condition:
    try:
        return Condition(written_out(node.text(what), patterns), VARIABLES[event])
    except InvalidCondition as error:
        raise node.place.error(f"{what} {error}") from None
