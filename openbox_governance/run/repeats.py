"""Work that a tool call repeats: the verdicts that it may reuse, and the counts that the record is still owed."""

import marshal
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from ..errors import Refusal
from ..protocol import spans
from ..protocol.spans import HookSpan, Tally
from ..protocol.values import JsonObject
from ..protocol.verdicts import Verdict
from .checkpoint import CannotResume
from .context import Binding, bound_context
from .state import RunState

# A call's first operations are each judged and recorded, whatever they repeat.
JUDGED_ONE_BY_ONE = 100
REUSE_SECONDS = 1.0
# The error of a repeat that was still under way when its call ended.
_UNFINISHED = "OutcomeUnknown"


@dataclass(slots=True, eq=False)
class Allowed:
    """An operation whose verdict may be reused, with its repeats that are not in the record yet."""

    span: HookSpan
    context: JsonObject
    asked: Future[Verdict]
    # On the monotonic clock. The verdict is no older than the question.
    asked_at: float
    under_way: int = 0
    # By error type and HTTP status, so that a failure is never counted as a success.
    ended: dict[tuple[str | None, int | None], Tally] = field(default_factory=dict)


class Repeats:
    """One tool call's reusable verdicts. `wait_for` keeps the call's completion behind an event."""

    def __init__(self, run: RunState, activity_id: str, name: str, wait_for: Callable[[Future[Verdict]], None]) -> None:
        self._run, self._activity_id, self._name, self._wait_for = run, activity_id, name, wait_for
        # Oldest first.
        self._allowed: OrderedDict[bytes, Allowed] = OrderedDict()
        self._owed: dict[Allowed, None] = {}
        self._is_closed = False
        # The repeats that have been sent to the record, and how many of them ended with an error.
        self.count = self.failures = 0

    def remember(self, allowed: Allowed) -> None:
        if (key := _key(allowed.span, allowed.context)) is not None:
            with self._run.lock:
                self._allowed.pop(key, None)
                self._allowed[key] = allowed

    def begin(self, span: HookSpan) -> Allowed | None:
        """Count the operation as a repeat and return what it repeats, or None if it must be judged."""
        run = self._run
        try:
            run.check(self._name)
        except (Refusal, CannotResume):
            return None  # the gate raises it, as it does for any other work
        key = _key(span, run.current_context())
        with run.lock:
            if self._is_closed:
                return None
            stale = max(time.monotonic() - REUSE_SECONDS, run.kernel.met_freeze_at)
            if (judge := run.kernel.judge) is not None:
                stale = max(stale, judge.changed_at())
            if key is None or (allowed := self._allowed.get(key)) is None or allowed.asked_at <= stale:
                # A call that keeps working gets here at least once a second, so its counts do not wait for its end.
                self._send_counts(stale)
                self._forget(stale)
                return None
            allowed.under_way += 1
            self._owed[allowed] = None
            return allowed

    def end(self, allowed: Allowed, span: HookSpan, error_type: str | None, result: Mapping[str, Any]) -> None:
        with self._run.lock:
            if not self._is_closed:
                allowed.under_way -= 1
                outcome = error_type, result.get("http_status_code")
                if (tally := allowed.ended.get(outcome)) is None:
                    tally = allowed.ended[outcome] = Tally(span.start_time)
                tally.add(span, result)

    def close(self) -> None:
        """Send every count. From here on, work that outlives the call is judged one by one."""
        with self._run.lock:
            if self._is_closed:
                return
            self._is_closed = True
            for allowed in self._owed:
                if allowed.under_way:
                    allowed.ended[_UNFINISHED, None] = Tally(time.time_ns(), allowed.under_way)
                self._send(allowed)
            self._owed.clear()
            self._allowed.clear()

    def _send_counts(self, stale: float) -> None:
        for allowed in [each for each in self._owed if each.asked_at <= stale and each.ended]:
            self._send(allowed)
            if not allowed.under_way:
                del self._owed[allowed]

    def _forget(self, stale: float) -> None:
        while self._allowed and next(iter(self._allowed.values())).asked_at <= stale:
            self._allowed.popitem(last=False)

    def _send(self, allowed: Allowed) -> None:
        run, ended = self._run, allowed.ended
        allowed.ended = {}
        about = (run.identity, self._activity_id, self._name, allowed.span)
        # The record must have the context of the work, by which it is found and erased, and not that of this moment.
        with Binding(bound_context, allowed.context):
            for (error_type, http_status), tally in ended.items():
                start, end = spans.repeats_of(*about, tally, error_type, http_status)
                self._wait_for(started := run.send(start, (allowed.asked,)))
                self._wait_for(run.send(end, (started,)))
                self.count += tally.count
                self.failures += tally.count if error_type or (http_status or 0) >= 400 else 0


def _key(span: HookSpan, context: JsonObject) -> bytes | None:
    """All that a rule can read and that can differ within one call. Unlike `==`, it tells 1 from 1.0 and true."""
    readable: Any = (span.kind, span.name, span.fields, context)
    try:
        return marshal.dumps(readable, 2)
    except ValueError:  # not plain data, such as a subclass of `str`
        return None
