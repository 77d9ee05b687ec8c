"""The engine inside an agent: the same `Evaluation`, over what one process knows of its own runs.

There is no store here. Whatever would read one raises `AskServer`, so a fact that the mirror does not keep is never
taken to be absent. Writes go nowhere, because the server makes them when the event reaches it.
"""

import functools
import os
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self, cast

from ..policy import Policy
from ..policy.budgets import Prices
from ..policy.layers import layers_of
from ..policy.tools import ToolPattern, Tools
from ..protocol.events import GovernanceEvent
from ..protocol.verdicts import Verdict
from ..store import Store, Transaction, runs
from ..store.clock import now
from ..store.migrations import SchemaState
from . import redaction, repeats
from .arrivals import RESULTS, read_with
from .earlier_turns import masked_results
from .evaluation import Evaluation
from .facts import RunFacts
from .runs import MAX_DEPTH
from .verdicts import verdict_of

_GATES = ("prompt", "tool", "model", "operation", "tool_result", "reply")


class AskServer(Exception):
    """Only the server can give this verdict."""


class _NoTransaction:
    lanes, cache = 1, None

    def execute(self, *_: object) -> Self:
        return self

    def fetchone(self) -> NoReturn:
        raise AskServer

    defer = lock = execute
    fetchall, rowcount = fetchone, property(fetchone)


_NO_TRANSACTION = cast(Transaction, _NoTransaction())


class _NoStore(Store):
    """It can only make tags."""

    def __init__(self) -> None:
        self.schema = SchemaState(0, (), os.urandom(32))

    def read(self) -> NoReturn:
        raise AskServer


NO_STORE = _NoStore()


@dataclass(slots=True)
class SharedFacts:
    """What a run shares with its sub-agents, beside the totals in their rows."""

    used: set[str] = field(default_factory=set)
    # False once the server may have counted something that the mirror has not, such as an approved call.
    is_whole: bool = True
    # The gates whose verdicts are on their way. Each may have been counted already.
    in_flight: int = 0
    # What the costs so far were worked out with.
    prices: tuple[Prices, ...] | None = None

    def is_in_step(self, policy: Policy) -> bool:
        return self.is_whole and not self.in_flight and self.prices in (None, _needs(policy).prices)


class RunMirror:
    """One open run. Its caller lets only one thread at a time use the mirrors of a run and its sub-agents."""

    def __init__(self, first: GovernanceEvent, parent: "RunMirror | None") -> None:
        """`first` is the run's start, or the note that it was resumed. Only the server knows what came before that."""
        above = parent.line if parent else []
        if len(above) > MAX_DEPTH:
            raise AskServer
        ids = (first.run_id, first.workflow_id, "", runs.shown_name(first.agent))
        parent_id, root_id = (above[0].run_id, above[-1].run_id) if above else (None, first.run_id)
        run = runs.Run(*ids, parent_id, root_id, len(above), 0, "running", None, None, "", None, now())
        run.may_be_frozen = False  # an event that a freeze may cover never gets as far as `allow`
        self.line: list[runs.Run] = [run, *above]
        self._open_rows: dict[str, str] = {}
        self.has_prompt = is_resumed = first.kind != "run_started"
        self.shared: SharedFacts = parent.shared if parent else SharedFacts(is_whole=not is_resumed)

    def take(self, event: GovernanceEvent, policy: Policy, identity: str) -> Evaluation:
        """Count what the event reports as having happened. Every start and result comes here, whoever judges it."""
        self.line[0].identity = identity
        event = read_with(event, functools.partial(self._started_as, event.activity_id))
        if event.kind in ("tool", "model"):
            self._open_rows[event.activity_id] = event.kind
        elif event.kind in RESULTS:
            self._open_rows.pop(event.activity_id, None)
        evaluation = _Evaluation(policy, _Facts(self, policy, event.context), event)
        self.has_prompt |= event.kind == "prompt"
        if event.kind == "reply":
            self.shared.is_whole &= self.shared.prices in (None, prices := _needs(policy).prices)
            self.shared.prices = prices
        if event.kind in ("model", "reply"):
            evaluation.take_facts()
        return evaluation

    def allow(self, evaluation: Evaluation) -> Verdict:
        """The server's verdict, if that must be a plain allow. Raises `AskServer` otherwise. Nothing is counted."""
        policy, event = evaluation.policy, evaluation.event
        given = event.additions
        if event.kind not in _GATES or given.resumes is not None or given.claim is not None:
            raise AskServer
        if _feeds_shared_state(evaluation):
            raise AskServer
        # Whether a prompt is judged again depends on which one passed last.
        if event.kind == "model" and _needs(policy).judges_prompts and not self.shared.is_in_step(policy):
            raise AskServer
        if (decision := evaluation.decide()).verdict != "allow":
            raise AskServer
        recorded, redacted = redaction.for_record(policy, event), redaction.for_receiver(policy, event)
        verdict = verdict_of(evaluation, decision, recorded, redacted)
        verdict.additions.masked_results = masked_results(policy, event)
        verdict.additions.reusable = repeats.is_reusable(evaluation, decision) or None
        return verdict

    def _started_as(self, activity_id: str) -> str:
        if activity_id not in self._open_rows:
            raise AskServer
        return self._open_rows[activity_id]


class _Facts(RunFacts):
    def __init__(self, mirror: RunMirror, policy: Policy, context: dict[str, Any]) -> None:
        super().__init__(NO_STORE, _NO_TRANSACTION, mirror.line[0], context, mirror.line)
        self.mirror, self._policy = mirror, policy

    def usage(self) -> dict[str, Any]:
        usage = super().usage()
        if _needs(self._policy).reads_totals:
            self._require_in_step()
            self.seconds = usage["seconds"]
        return usage

    def used(self) -> set[str]:
        if self.session:
            raise AskServer
        self._require_in_step()
        return self.mirror.shared.used

    def stands(self, text: str, layer: str = "") -> NoReturn:
        raise AskServer

    def give_back(self, activity_id: str) -> list[str]:
        return []

    def admit(self, event: GovernanceEvent) -> None:
        super().admit(event)
        if event.kind == "tool":
            self.mirror.shared.used.add(str(event.name))

    def _require_in_step(self) -> None:
        if not self.mirror.shared.is_in_step(self._policy):
            raise AskServer


class _Evaluation(Evaluation):
    facts: _Facts

    def recorded_prompt(self) -> object:
        return super().recorded_prompt() if self.facts.mirror.has_prompt else ""


def _feeds_shared_state(evaluation: Evaluation) -> bool:
    """Whether another run's verdict could depend on this event. A limit is read before it is charged."""
    policy, event, facts = evaluation.policy, evaluation.event, evaluation.facts
    if policy.restores:
        return True  # any text may hold an issued value, which only the server can know again
    if event.kind == "model":
        gives_back = event.additions.replaces is not None and _needs(policy).limits_models
        return gives_back or (policy.asks_about_prompts and not facts.has_passed(event.prompt))
    if facts.session is None:
        return False
    if event.kind == "tool":
        return any(tools.selects(after, str(event.name)) for tools, after in _needs(policy).afters)
    return policy.vouches and event.kind in ("prompt", "tool_result")


@dataclass(frozen=True, slots=True)
class _Needs:
    reads_totals: bool
    judges_prompts: bool
    limits_models: bool
    afters: tuple[tuple[Tools, tuple[ToolPattern, ...]], ...]
    prices: tuple[Prices, ...]


@functools.lru_cache(maxsize=64)
def _needs(policy: Policy) -> _Needs:
    files = [layer.policy for layer in layers_of(policy)]
    return _Needs(
        reads_totals=policy.reads("run") or any(file.bounds.budgets for file in files),
        judges_prompts="prompt" in policy.events or policy.judges_earlier_prompts,
        limits_models=any(rule.limit is not None and rule.event == "model" for rule in policy.rules),
        afters=tuple((file.tools, rule.after) for file in files for rule in file.rules if rule.after),
        prices=tuple(file.prices for file in files if file.prices.table),
    )
