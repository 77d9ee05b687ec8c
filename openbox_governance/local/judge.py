"""Which of a run's gates are decided here, and how its mirror follows those that the server decides."""

import functools
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace

from ..background import without_stalling
from ..blocking import Finished
from ..deadlines import WouldWait
from ..engine.arrivals import RESULTS
from ..engine.evaluation import Evaluation
from ..engine.mirror import AskServer, RunMirror
from ..options import GovernanceOptions
from ..policy import Unscannable, load_policy
from ..protocol.events import GovernanceEvent
from ..protocol.reading import BadEvent
from ..protocol.verdicts import Verdict
from ..run import local
from ..transport.http import HttpTransport
from ..transport.outbox import Outbox
from .family import UNSETTLED, Family
from .held_policy import Copy, HeldPolicy

_OPENINGS = (("run_started", None), ("note", "resumed"))


class LocalJudge:
    """One for each `Governance`."""

    def __init__(self, options: GovernanceOptions, outbox: Outbox, transport: HttpTransport) -> None:
        self.outbox = outbox
        self.open_runs: dict[str, LocalRun] = {}
        limits = options.policy_max_age_seconds, options.timeout_seconds
        self.held = HeldPolicy(outbox, transport, *limits, lambda: list(self.open_runs), self._stop)
        # It lets a mirror count before any policy has come.
        self.no_copy = Copy(load_policy({}), "", (), (0, 0))

    def open_run(self, run_id: str, parent: local.LocalRun | None, *, has_parent: bool) -> "LocalRun":
        own_parent = parent if isinstance(parent, LocalRun) and parent.judge is self else None
        run = LocalRun(self, run_id, own_parent)
        if has_parent and own_parent is None:
            run.leave_to_server()
        return run

    def wake(self) -> None:
        self.held.wake()

    def changed_at(self) -> float:
        return self.held.changed_at()

    def close(self) -> None:
        self.held.close()

    def after_fork(self) -> None:
        self.open_runs = {}
        self.held.after_fork()

    def _stop(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            if (run := self.open_runs.get(run_id)) is not None:
                run.leave_to_server()


class LocalRun:
    """Takes the outbox's place for one run."""

    def __init__(self, judge: LocalJudge, run_id: str, parent: "LocalRun | None") -> None:
        self.judge, self._run_id, self._parent = judge, run_id, parent
        self._family: Family = parent._family if parent else Family()
        self._mirror: RunMirror | None = None
        self._open_children = 0

    def ask(self, event: GovernanceEvent, after: Iterable[Future[Verdict]]) -> Future[Verdict]:
        family, outbox = self._family, self.judge.outbox
        with family.lock:
            # The caller of the last gate may have woken before that gate's callback ran.
            if len(family.asked) == 1 and (last := next(iter(family.asked))).done():
                self._follow_answer(last)
            after, copy = (*after, *family.last_kept), self.judge.held.latest
            if (evaluation := self._take(event, copy)) is None:
                return outbox.ask(event, after)
            doubts = family.freezes_in_doubt(event, copy, is_sub_agent=self._parent is not None) if copy else set()
            may_decide = copy is not None and self.judge.held.is_fresh(copy) and not (doubts or family.awaits_server)
            if may_decide and (verdict := self._go_ahead(evaluation, event, after)) is not None:
                return Finished(verdict)
            assert self._mirror is not None
            self._mirror.shared.in_flight += 1
            family.has_asked = True
            family.asked[asked := outbox.ask(event, after)] = evaluation, doubts - {UNSETTLED}
        asked.add_done_callback(self._follow_answer)
        return asked

    def tell(self, event: GovernanceEvent, after: Iterable[Future[Verdict]]) -> Future[Verdict]:
        family = self._family
        with family.lock:
            family.context_names.update(event.context)
            if self._mirror is None and (event.kind, event.name) in _OPENINGS:
                self._open(event)
            elif event.kind in RESULTS and (evaluation := self._take(event, self.judge.held.latest)) is not None:
                # A rule that reads this result may halt the run, and nobody waits to hear that.
                tool = event.name if event.kind == "tool_result" else None
                family.is_left_to_server |= event.has_output and evaluation.policy.judges(event.kind, tool)
            told = self.judge.outbox.tell(event, (*after, *family.last_kept))
        told.add_done_callback(self._hear)
        return told

    @property
    def is_all_local(self) -> bool:
        return bool(self._family.last_kept) and not (self._family.has_asked or self._family.is_left_to_server)

    @property
    def last_kept(self) -> Iterable[Future[Verdict]]:
        return self._family.last_kept

    def leave_to_server(self) -> None:
        with self._family.lock:
            self._family.is_left_to_server = True

    def close(self) -> None:
        with self._family.lock:
            if self.judge.open_runs.get(self._run_id) is not self:
                return
            del self.judge.open_runs[self._run_id]
            if self._parent is not None:
                self._parent._open_children -= 1
            # Nothing would tell a sub-agent that lives on that this run has been stopped.
            self._family.is_left_to_server |= self._open_children > 0

    def _open(self, first: GovernanceEvent) -> None:
        parent = self._parent
        try:
            if parent is not None and (parent._mirror is None or parent._run_id not in self.judge.open_runs):
                raise AskServer
            self._mirror = RunMirror(first, parent._mirror if parent else None)
        except AskServer:
            self._family.is_left_to_server = True
            return
        if first.kind != "run_started":
            self._family.awaits_server = self._family.is_resumed = True
        if parent is not None:
            parent._open_children += 1
        self.judge.open_runs[self._run_id] = self
        self.judge.wake()

    def _take(self, event: GovernanceEvent, copy: Copy | None) -> Evaluation | None:
        family, copy = self._family, copy or self.judge.no_copy
        if self._mirror is None or family.is_left_to_server:
            return None
        family.context_names.update(event.context)
        try:
            return self._mirror.take(event, copy.policy, copy.identity)
        except (AskServer, BadEvent):
            family.is_left_to_server = True
            return None

    def _go_ahead(
        self, evaluation: Evaluation, event: GovernanceEvent, after: Iterable[Future[Verdict]]
    ) -> Verdict | None:
        """The verdict, once its event is on disk. None if the server must be asked."""
        assert self._mirror is not None
        try:
            verdict = without_stalling(functools.partial(self._mirror.allow, evaluation))
        except (AskServer, WouldWait, Unscannable, RecursionError, MemoryError):
            return None
        additions = replace(
            event.additions, local_policy=evaluation.policy.digest, local_seconds=evaluation.facts.seconds
        )
        if (kept := self.judge.outbox.keep(replace(event, additions=additions), after)) is None:
            return None
        self._family.last_kept = (kept,)
        evaluation.facts.admit(evaluation.event)
        kept.add_done_callback(self._hear)
        return verdict

    def _follow_answer(self, asked: Future[Verdict]) -> None:
        assert self._mirror is not None
        family, shared = self._family, self._mirror.shared
        verdict = None if asked.exception() else asked.result()
        with family.lock:
            if asked not in family.asked:
                return
            evaluation, doubts = family.asked.pop(asked)
            # An event with no verdict is recorded later, and may halt the run then.
            if verdict is None or verdict.unchecked or verdict.kind == "halt":
                family.is_left_to_server = True
            elif verdict.kind == "allow":
                evaluation.facts.admit(evaluation.event)
                family.not_frozen |= doubts
                family.awaits_server = False
            elif verdict.kind != "block":
                shared.is_whole = False
            shared.in_flight -= 1

    def _hear(self, sent: Future[Verdict]) -> None:
        if sent.exception() is not None or sent.result().kind == "halt" or sent.result().additions.disputed:
            self._family.is_left_to_server = True
