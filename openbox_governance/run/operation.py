"""One piece of HTTP, database, file or process work inside an activity."""

from collections.abc import Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self

from ..blocking import block_on, is_driving, settled
from ..errors import Blocked, Refusal
from ..protocol import spans
from ..protocol.spans import HookSpan, OperationKind
from ..protocol.values import Unjudgeable, to_json
from ..protocol.verdicts import Verdict
from .activity import Activity
from .context import current_frame, frames
from .gate import enforce
from .redacted_view import agreed, shown
from .scope import ending_for
from .watch import Gate, Watch

under_way: ContextVar["Operation | None"] = ContextVar("openbox_operation", default=None)


def activities_for(kind: OperationKind) -> list[Activity]:
    """The activities that govern work of this kind here: the innermost of each `Governance`.

    It is empty outside a run, in our own work, and in the lower layers of an operation that is under way.
    """
    if current_frame.get() is None or is_driving():
        return []
    outer = under_way.get()
    if outer is not None and not outer.closed and outer.span.kind == kind:
        return []
    found: dict[object, Activity] = {}
    for frame in frames():
        if not frame.run.kernel.options.instrument or frame.run.kernel.closed:
            continue
        if frame.run.ended:
            frame.run.raise_if_refused()
        elif frame.activity is not None:
            found.setdefault(frame.run.kernel, frame.activity)
    return [activity for activity in found.values() if activity.gated]


class Operation:
    """Gated on entry and recorded on exit, under `with` or `async with`.

    `fields` are the protocol's span fields. Put what is learnt meanwhile, such as a status code, in `result`.
    """

    def __init__(self, activities: list[Activity], kind: OperationKind, name: str, **fields: Any) -> None:
        self.span = HookSpan(kind, name, fields)
        self.result: dict[str, Any] = {}
        self.closed = False
        self._activities = activities
        self._begun: list[tuple[Activity, Future[Verdict]]] = []
        self._asked: list[Future[Verdict]] = []
        self.watch = Watch()

    async def open(self) -> Self:
        for activity in self._activities[:1]:
            self.watch.is_open = True
            activity.kernel.watcher.operation_opened(self, activity)
        try:
            for activity in self._activities:
                await self._pass(activity)
        except BaseException as error:
            self.close(error)
            raise
        return self

    def close(self, error: BaseException | None = None) -> None:
        """Record the end, in the background. Safe to call twice."""
        self.closed = True
        begun, self._begun = self._begun, []
        for activity, start in begun:
            about = (activity.run.identity, activity.activity_id, activity.name, self.span)
            event = spans.span_completed(*about, ending_for(error), self.result)
            activity.wait_for(activity.run.send(event, (start,)))
            if error is None and self.span.kind == "file" and self.span.fields.get("file_operation") != "read":
                activity.kernel.watcher.file_changed(self, activity)
        if self.watch.is_open:
            self.watch.is_open = False
            self._activities[0].kernel.watcher.operation_ended(self, ending_for(error).error_type)

    def shown(self, verdict: Verdict) -> Mapping[str, Any] | None:
        """The span's fields, as far as observers may see them."""
        return shown(to_json({"name": self.span.name, **self.span.fields}), verdict)

    def shown_by_all(self) -> Mapping[str, Any]:
        """Empty unless every activity's verdict has come."""
        verdicts = [asked.result() for asked in self._asked if asked.done() and asked.exception() is None]
        if len(verdicts) < len(self._activities) or any(activity.run.ended for activity in self._activities):
            return {}
        return agreed([self.shown(verdict) for verdict in verdicts])

    async def __aenter__(self) -> Self:
        await self.open()
        self._binding = self.watch.bind(under_way, self)
        self._binding.__enter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)

    def __enter__(self) -> Self:
        return block_on(self.__aenter__())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._binding.__exit__()
        self.close(error)

    async def _pass(self, activity: Activity) -> None:
        run = activity.run
        # The name holds a path or a URL, and only a verdict can say what to mask in it.
        masked = "masked_errors" in run.wanted
        action = f"{f'{self.span.kind} work' if masked else self.span.name} in {activity.name}"
        try:
            if activity.is_tool:
                run.check(action)
            try:
                event = spans.span_started(run.identity, activity.activity_id, activity.name, self.span)
            except Unjudgeable as fault:
                raise Blocked(action, f"it cannot be judged: {fault}") from None
            event["metadata"] = {"recorded_only": not activity.is_tool}
            asked = run.send(event, activity.start, gate=activity.is_tool)
            activity.wait_for(asked)
            self._begun.append((activity, asked))
            self._asked.append(asked)
            # A model call has passed its own gate, so its traffic is only recorded.
            if activity.is_tool:
                gate = Gate(self.span.kind, activity.activity_id, activity.name, self)
                await settled(asked)
                recorded = None if asked.exception() else asked.result().metadata.get("recorded")
                if isinstance(recorded, Mapping):
                    action = f"{recorded.get('name', f'{self.span.kind} work')} in {activity.name}"
                verdict = await enforce(run, asked, action, gate)
                if verdict.redacted is not None and verdict.kind == "constrain":
                    raise Blocked(action, "its verdict asks for a redaction, which cannot be applied to it")
        except Refusal as refusal:
            activity.refused_inside(refusal)
            raise
