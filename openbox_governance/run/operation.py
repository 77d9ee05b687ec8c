"""One piece of HTTP, database, file or process work inside an activity."""

from collections.abc import Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from types import TracebackType
from typing import Any, Self

from ..blocking import block_on, is_driving, settled
from ..errors import Blocked, Refusal
from ..observe.events import FileChanged
from ..observe.publisher import Observation
from ..protocol import spans
from ..protocol.spans import HookSpan, OperationKind
from ..protocol.values import Unjudgeable, to_json
from ..protocol.verdicts import Verdict
from .context import bind
from .endings import ending_for
from .frames import current_frame, frames
from .gate import Gate, enforce
from .redacted_view import agreed, redacted_input
from .row import Row

under_way: ContextVar["Operation | None"] = ContextVar("openbox_operation", default=None)


def activities_for(kind: OperationKind) -> list[Row]:
    """The activities that govern work of this kind here: the innermost of each `Governance`.

    It is empty outside a run, in our own work, and in the lower layers of an operation that is under way.
    """
    if current_frame.get() is None or is_driving():
        return []
    outer = under_way.get()
    if outer is not None and not outer.closed and outer.span.kind == kind:
        return []
    found: dict[object, Row] = {}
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

    def __init__(self, activities: list[Row], kind: OperationKind, name: str, **fields: Any) -> None:
        self.span = HookSpan(kind, name, fields)
        self.result: dict[str, Any] = {}
        self.closed = False
        self._activities = activities
        self._begun: list[tuple[Row, Future[Verdict]]] = []
        self._asked: list[Future[Verdict]] = []
        self.observation = Observation()

    async def open(self) -> Self:
        for activity in self._activities[:1]:
            self._publish_opening(activity)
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
                activity.kernel.publisher.publish(partial(self._file_changed, activity))
        if self.observation.is_open:
            self.observation.is_open = False
            self._publish_end(self._activities[0], ending_for(error).error_type)

    def _redacted_view(self, verdict: Verdict) -> Mapping[str, Any] | None:
        """The span's fields, as far as observers may see them."""
        return redacted_input(to_json({"name": self.span.name, **self.span.fields}), verdict)

    def _agreed_view(self) -> Mapping[str, Any]:
        """The fields that every `Governance` shows alike. Empty unless every activity's verdict has come."""
        verdicts = [asked.result() for asked in self._asked if asked.done() and asked.exception() is None]
        if len(verdicts) < len(self._activities) or any(activity.run.ended for activity in self._activities):
            return {}
        return agreed([self._redacted_view(verdict) for verdict in verdicts])

    async def __aenter__(self) -> Self:
        await self.open()
        self._binding = bind(under_way, self, self.observation.span)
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

    def _publish_opening(self, inside: Row) -> None:
        publisher, above = inside.kernel.publisher, inside.observation.span
        publisher.open(self.observation, lambda otel: above and otel.operation(self.span.kind, above))
        publisher.with_span(self.observation, lambda span: self.span.take_ids(span.ids()))

    def _publish_end(self, inside: Row, error_type: str | None) -> None:
        publisher, with_content = inside.kernel.publisher, inside.kernel.options.trace_content
        publisher.with_span(
            self.observation,
            lambda span: span.note_operation(self.span.kind, self._agreed_view(), with_content=with_content),
        )
        publisher.with_span(self.observation, lambda span: span.end(error_type, self.result.get("http_status_code")))

    def _file_changed(self, inside: Row) -> FileChanged:
        shown = self._agreed_view()
        return FileChanged(
            run_id=inside.run.run_id,
            activity_id=inside.activity_id,
            operation=str(self.span.fields.get("file_operation")),
            path=shown.get("file_path"),
            target=shown.get("file_target"),
            entries=tuple(shown.get("file_entries") or ()),
        )

    async def _pass(self, activity: Row) -> None:
        run = activity.run
        about = (run.identity, activity.activity_id, activity.name, self.span)
        # The name holds a path or a URL, and only a verdict can say what to mask in it.
        masked = run.wants.masked_errors
        action = f"{f'{self.span.kind} work' if masked else self.span.name} in {activity.name}"
        try:
            if activity.is_tool:
                run.check(action)
            try:
                event = spans.span_started(*about, recorded_only=not activity.is_tool)
            except Unjudgeable as fault:
                raise Blocked(action, f"it cannot be judged: {fault}") from None
            asked = run.send(event, activity.start, gate=activity.is_tool)
            activity.wait_for(asked)
            self._begun.append((activity, asked))
            self._asked.append(asked)
            # A model call has passed its own gate, so its traffic is only recorded.
            if activity.is_tool:
                gate = Gate(self.span.kind, activity.activity_id, activity.name, self.observation, self._redacted_view)
                await settled(asked)
                recorded = None if asked.exception() else asked.result().additions.recorded
                if isinstance(recorded, Mapping):
                    action = f"{recorded.get('name', f'{self.span.kind} work')} in {activity.name}"
                verdict = await enforce(run, asked, action, gate)
                if verdict.redacted is not None and verdict.kind == "constrain":
                    raise Blocked(action, "its verdict asks for a redaction, which cannot be applied to it")
        except Refusal as refusal:
            activity.refused_inside(refusal)
            raise
