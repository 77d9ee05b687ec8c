"""Judge the record again under another policy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ..audit import Filter, search
from ..audit.reading import STARTS, event_of, identities_in
from ..audit.search import Progress
from ..engine.evaluation import Evaluation
from ..engine.freezes import over_rules
from ..engine.grants import rules_that_ask
from ..engine.runs import find_or_add_run
from ..policy import Decision, Policy
from ..policy.budgets import is_budget
from ..protocol.detached import ends_turn
from ..protocol.events import GovernanceEvent
from ..protocol.reading import read_event
from ..protocol.repeats import repeats_in
from ..protocol.verdicts import is_freeze
from ..store import Store, Transaction, open_store, runs
from ..store.records import Record
from .hidden import UNKNOWN, first_mask
from .layered import Candidates
from .masked_events import forced_by_masks, with_unknown_fields
from .past import PastFacts, Timeline
from .uncertainty import UNDECIDABLE, Witness

_OUTPUTS = ("tool_result", "reply")
_JUDGED = ("run_started", "prompt", *STARTS, *_OUTPUTS)
_REFUSALS = ("block", "halt")


@dataclass(frozen=True, slots=True)
class Outcome:
    """A record, and what the policy says of it. `verdict` may be "undecidable"."""

    record: Record
    verdict: str
    rule_id: str | None
    reason: str

    @property
    def differs(self) -> bool:
        return self.verdict != self.record.verdict


@dataclass(slots=True)
class _OpenRun:
    """`prompt` and `args` are lent to conditions with each event, but recorded only once."""

    owner: str
    identity: str
    prompt: object = None
    args: dict[str, object] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)
    # By activity, the rules that would have asked about it.
    waited: dict[str, list[str]] = field(default_factory=dict)
    waiting: dict[str, tuple[Record, GovernanceEvent]] = field(default_factory=dict)


def replay(
    policy: Policy,
    store: Store,
    wanted: Filter,
    progress: Progress | None = None,
    policy_for: Mapping[str, Policy] | None = None,
) -> Iterator[Outcome]:
    """An outcome for each wanted verdict. The other records are judged too, since later verdicts rest on them."""
    tags = set(store.context_tags(wanted.context))
    identity_of = identities_in(store)
    with open_store(":memory:") as scratch:
        again = _Replay(Candidates(policy, policy_for or {}, store), store, scratch)
        for record in search(store, Filter(until=wanted.until), progress):
            if (
                (outcome := again.judge(record))
                and outcome.record.at >= (wanted.since or 0)
                and (not wanted.tools or record.name in wanted.tools)
                and (wanted.identity is None or wanted.identity == identity_of(record))
                and tags.issubset(record.body.get("tags", ()))
            ):
                yield outcome


class _Replay:
    """Give it every record, oldest first: each adds to what `after`, `limit` and budgets know of the later ones."""

    def __init__(self, candidates: Candidates, store: Store, scratch: Store) -> None:
        self._candidates, self._store, self._scratch = candidates, store, scratch
        self._time = Timeline()
        self._open: dict[str, _OpenRun] = {}
        self._halted_then: set[str] = set()
        self._in_step = True

    def judge(self, record: Record) -> Outcome | None:
        """None for a record that holds no verdict, or whose event would not have come about."""
        self._time.at = max(self._time.at, record.at)
        with self._scratch.write() as tx:
            outcome = self._judge(tx, record)
        if record.kind == "run_ended":
            self._open.pop(record.run_id, None)
            self._time.waiting.pop(record.run_id, None)
            self._time.reserved.pop(record.run_id, None)
        if outcome is not None and outcome.differs and record.body:
            self._in_step = False
        return outcome

    def _judge(self, tx: Transaction, record: Record) -> Outcome | None:
        if not record.body:
            self._candidates.erased |= record.kind in STARTS
            return Outcome(record, UNDECIDABLE, None, "Its content was erased.") if record.kind in _JUDGED else None
        if record.kind == "approval":
            return self._answered(tx, record)
        if (record.kind, record.name) == ("note", "stopped") and "by" in record.body:
            # A person stopped the run, which no policy would have changed.
            if stopped := runs.find(tx, record.run_id):
                PastFacts(self._scratch, tx, stopped, {}, self._time).halt(None, record.body["reason"])
            return None
        if "policy" not in record.body or "event" not in record.body:
            return None
        if record.rule_id == "redact" and event_of(record).is_clipped:
            if self._policy_for(record).redactor("record") is not None:
                return Outcome(record, "block", record.rule_id, record.body["reason"])
            return Outcome(record, UNDECIDABLE, None, "It could not be scanned, so its content was not recorded.")
        event = self._restored(record)
        run, (evaluation, facts) = self._open[record.run_id], self._evaluation(tx, record, event)
        echo = any(member.run_id in self._halted_then for member in facts.line)
        if record.verdict == "halt":
            self._halted_then.add(record.run_id)
        resumes = event.additions.resumes if record.kind == "tool" else None
        if resumes is not None and event.additions.detached:
            resumes = event.activity_id  # both of its gates have one id
        if resumes in run.refused:
            run.refused.add(event.activity_id)
        # A call that would not have waited has no second gate, and is counted already.
        if event.activity_id in run.refused or (resumes is not None and resumes not in run.waited):
            return None
        evaluation.take_facts()
        if event.additions.detached:
            facts.set_idle(ends_turn(event))
        if "given_back" in record.body:
            facts.undo_charges(event.activity_id)
        elif "prescreen_given_back" in record.body:
            facts.undo_charges(str(event.additions.replaces))
        if record.kind not in _JUDGED or ((record.kind in _OUTPUTS or repeats_in(event)) and (echo or facts.halted())):
            return None
        decision = self._decide(evaluation, None if echo else Witness(record, self._in_step))
        if repeats_in(event) and is_budget(decision.rule_id):
            return None  # they ran earlier than they were recorded, perhaps within the budget
        if is_freeze(record.rule_id):  # no policy would have let it go
            decision = over_rules(Decision(str(record.verdict), record.rule_id, record.body["reason"]), decision)
        answered = set(record.body.get("answered", ()))
        if "approved_by" in record.body:
            answered.update(run.waited.get(str(resumes), ()))  # the yes was for the call, whatever its rule is called
        if decision.verdict == "require_approval" and answered.issuperset(rules_that_ask(decision)):
            decision = replace(decision, verdict="allow", reason=record.body.get("reason", decision.reason))
        lost_its_yes = event.additions.detached and resumes and record.rule_id == decision.rule_id
        if lost_its_yes and (record.verdict, decision.verdict) == ("block", "require_approval"):
            decision = replace(decision, verdict="block", reason=record.body["reason"])  # an equal call used it
        if decision.verdict != "halt" and (kept := forced_by_masks(record, evaluation)):
            decision = kept
        verdict = record.verdict if decision.verdict == UNDECIDABLE else decision.verdict
        if verdict == record.verdict == "require_approval":
            request_id = record.body.get("waits_for") or record.body["approval_id"]
            run.waiting[request_id], run.waited[event.activity_id] = (record, event), rules_that_ask(decision)
            facts.set_waiting(request_id, True)
        elif verdict not in _REFUSALS:
            evaluation.admit(decision)
        elif verdict == "halt":
            facts.halt(decision.rule_id, decision.reason)
        if verdict in _REFUSALS and record.kind in ("tool", "model"):
            run.refused.add(event.activity_id)
        return Outcome(record, decision.verdict, decision.rule_id, decision.reason)

    def _decide(self, evaluation: Evaluation, witness: Witness | None) -> Decision:
        decision = evaluation.decide()
        if evaluation.facts.halted() is not None or evaluation.event.additions.refused is not None:
            return decision  # no rule was asked, so no masked value can put it in doubt
        actions = [with_unknown_fields(action, evaluation.event) for action in evaluation.actions()]
        settled = self._candidates.settle(evaluation.policy, decision, actions, evaluation.facts, witness)
        # As in the engine: the signal of a prompt never waits.
        return decision if evaluation.event.kind == "prompt" and settled.verdict == "require_approval" else settled

    def _answered(self, tx: Transaction, record: Record) -> Outcome | None:
        """A call that waited counts from when it was let go, if the policy still allows it then."""
        run = self._open.get(record.run_id)
        if run is None or record.verdict in ("voted", "approved") or record.body.get("approval_id") not in run.waiting:
            return None
        asked, event = run.waiting.pop(record.body["approval_id"])
        evaluation, facts = self._evaluation(tx, record if "policy" in record.body else asked, event)
        facts.set_waiting(record.body["approval_id"], False)
        if record.verdict not in ("used", "overruled") or record.body.get("gated_again"):
            return None
        decision = self._decide(evaluation, Witness(asked, self._in_step))
        if decision.verdict == "halt":
            facts.halt(decision.rule_id, decision.reason)
        if record.verdict == "overruled":
            return None
        if decision.verdict in _REFUSALS:
            run.refused.add(event.activity_id)
            return Outcome(asked, decision.verdict, decision.rule_id, decision.reason)
        evaluation.admit(decision)
        return None

    def _evaluation(self, tx: Transaction, record: Record, event: GovernanceEvent) -> tuple[Evaluation, PastFacts]:
        policy = self._policy_for(record)
        opened = self._open[event.run_id]
        run = find_or_add_run(tx, policy, event, opened.owner, None, opened.identity)
        if run.started_at > self._time.at:
            runs.change(tx, run, started_at=self._time.at)
        facts = PastFacts(self._scratch, tx, run, event.context, self._time)
        return Evaluation(policy, facts, event), facts

    def _policy_for(self, record: Record) -> Policy:
        run = self._open.get(record.run_id)
        return self._candidates.policy_for(record, run.owner if run else "")

    def _restored(self, record: Record) -> GovernanceEvent:
        """The event as the engine first read it, as far as the record tells."""
        if (run := self._open.get(record.run_id)) is None:
            with self._store.read() as tx:
                kept = runs.find(tx, record.run_id)
            run = self._open[record.run_id] = _OpenRun(kept.owner, kept.identity) if kept else _OpenRun("", "")
        event = read_event(record.body["event"])
        if event.additions.clipped is not None:
            event = event.with_content(UNKNOWN)
        if record.kind == "prompt" or (record.kind == "model" and run.prompt is None):
            run.prompt = event.prompt
        if record.kind == "tool":
            run.args[event.activity_id] = event.input
        event.additions.prompt = run.prompt or ""
        if record.kind == "tool_result":
            event.additions.args = run.args.pop(event.activity_id, UNKNOWN)
        # Two customers may be masked alike, so each value's keyed hash is added to keep their limits apart.
        for name, tag in zip(list(event.context), record.body.get("tags", ()), strict=False):
            if isinstance(value := event.context[name], str) and first_mask(value) is not None:
                event.additions.context = event.context | {name: f"{value} {tag}"}
        return event
