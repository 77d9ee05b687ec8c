"""One piece of HTTP, database, file or process work inside an activity."""

import time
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
from .repeats import JUDGED_ONE_BY_ONE, Allowed, Repeats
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
        self._repeating: list[tuple[Row, Repeats, Allowed]] = []
        self.observation = Observation()

    async def open(self) -> Self:
        return await self._ask(self._reuse_verdicts(self._activities))

    def open_blocking(self) -> None:
        """As `open`. A repeat waits for nothing, so it is spared the bridge."""
        if unanswered := self._reuse_verdicts(self._activities):
            block_on(self._ask(unanswered))

    def close(self, error: BaseException | None = None) -> None:
        """Record the end, in the background. Safe to call twice."""
        self.closed = True
        begun, self._begun = self._begun, []
        repeating, self._repeating = self._repeating, []
        for activity, repeats, allowed in repeating:
            repeats.end(allowed, self.span, None if error is None else ending_for(error).error_type, self.result)
            self._publish_change(activity, error)
        for activity, start in begun:
            about = (activity.run.identity, activity.activity_id, activity.name, self.span)
            event = spans.span_completed(*about, ending_for(error), self.result)
            activity.wait_for(activity.run.send(event, (start,)))
            self._publish_change(activity, error)
        if self.observation.is_open:
            self.observation.is_open = False
            self._publish_end(self._activities[0], ending_for(error).error_type)

    def _reuse_verdicts(self, activities: list[Row]) -> list[Row]:
        """Count it as a repeat up to the first activity that must ask. Returns that one and those after it.

        Asking may take long, and may refuse it, so the later ones have their turn only then.
        """
        for index, activity in enumerate(activities):
            activity.operations_begun += 1
            repeats = activity.repeats if activity.operations_begun > JUDGED_ONE_BY_ONE else None
            if repeats is None or (allowed := repeats.begin(self.span)) is None:
                return activities[index:]
            self._repeating.append((activity, repeats, allowed))
            self._asked.append(allowed.asked)
        return []

    async def _ask(self, activities: list[Row]) -> Self:
        if activities:
            self._publish_opening(self._activities[0])
        try:
            unanswered = activities
            while unanswered:
                await self._pass(unanswered[0])
                unanswered = self._reuse_verdicts(unanswered[1:])
            # A run may have been refused while another one's verdict was awaited.
            for activity, _, _ in self._repeating if activities else ():
                activity.run.check(f"{self.span.kind} work in {activity.name}")
        except BaseException as error:
            self.close(error)
            raise
        return self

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
        return self._bind()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)

    def __enter__(self) -> Self:
        self.open_blocking()
        return self._bind()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._binding.__exit__()
        self.close(error)

    def _bind(self) -> Self:
        self._binding = bind(under_way, self, self.observation.span)
        self._binding.__enter__()
        return self

    def _publish_change(self, inside: Row, error: BaseException | None) -> None:
        if error is None and self.span.kind == "file" and self.span.fields.get("file_operation") != "read":
            inside.kernel.publisher.publish(partial(self._file_changed, inside))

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
            asked_at = time.monotonic()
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
                if verdict.additions.reusable and verdict.kind == "allow" and not verdict.unchecked:
                    activity.may_repeat(Allowed(self.span, event.additions.context or {}, asked, asked_at))
        except Refusal as refusal:
            activity.refused_inside(refusal)
            raise
