"""A call to a model, and the pre-screen that stands in for a run's first one."""

import contextlib
import math
import re
import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ..protocol import events
from ..protocol.events import MODEL_CALL, Event
from ..protocol.redaction import UnusableRedaction, masked_arguments, masked_output
from ..protocol.values import to_json
from ..protocol.verdicts import Verdict
from .activity import Activity
from .completion import report
from .kernel import Kernel
from .redacted_view import shown_prompt

if TYPE_CHECKING:
    from .run_scope import RunScope

S = TypeVar("S")

_NO_USAGE = (
    "A call to {model} did not report all its tokens, so the policy's budgets and rules cannot count them. "
    "Have the provider report usage, and read streams to their end."
)


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model answered. `data` holds the structured parts. Cached tokens are among `input_tokens`."""

    text: str = ""
    data: Sequence[Any] = ()
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None
    cached_input_tokens: int | None = None

    @property
    def has_tokens(self) -> bool:
        return bool(self.input_tokens or self.output_tokens or self.total_tokens)


class ModelCall(Activity):
    """Send the model `masked(value)` for each value, and set `reply`. After the scope, `reply` is screened.

    `history` holds the text and data of the conversation's turns.
    """

    def __init__(self, kernel: Kernel, prompt: str, model: str | None, history: Iterable[Any] = ()) -> None:
        options = kernel.options
        super().__init__(kernel, MODEL_CALL, gated=options.send_llm_start_event, reports_end=options.send_llm_end_event)
        self.prompt = prompt
        self.model = model
        self.reply = Reply()
        # Whether the model has begun to answer. From then on the call is billed, even if it fails.
        self.is_answering = False
        # "partial": `reply` has only some of the usage. "free": the provider does not bill such a request.
        self.billing: Literal["partial", "free"] | None = None
        self._replaces: str | None = None
        self._history = history
        self._input: dict[str, Any] = {}
        self._judged: dict[str, Any] = {}

    @property
    def holds_text(self) -> bool:
        """Whether a stream must be held back until its text has been judged."""
        return self.kernel.options.screen_output or (self.screened and not self._was_told("usage_only"))

    @property
    def needs_usage(self) -> bool:
        """Whether the policy counts this call's tokens, so that a stream must be asked for them."""
        return self._was_told("needs_usage") or self._was_told("usage_only")

    async def steps(self, begin: Callable[[], AsyncIterable[S]]) -> AsyncGenerator[S, None]:
        async with contextlib.aclosing(super().steps(begin)) as items:
            async for item in items:
                self.is_answering = True
                yield item

    def masked(self, value: Any) -> Any:
        return self.run.masks.apply(value)

    def shown(self, verdict: Verdict) -> Mapping[str, Any] | None:
        return shown_prompt(self._judged, self.masked(self.prompt), verdict)

    async def open_ahead(self) -> None:
        """Screen the run's prompt now, and keep the row for the first model call."""
        if self.gated:
            self.is_ahead = True
            await self.open()
            self.started = False
            self.run.prescreen = self

    def _was_told(self, notice: str) -> bool:
        return self.verdict is not None and self.verdict.metadata.get(notice) is True

    def _run_of_its_own(self) -> "RunScope":
        from .run_scope import RunScope

        self._history = list(self._history)
        return RunScope(self.kernel, self.prompt, self.model, history=self._history)

    async def _pass_gate(self) -> None:
        run = self.run
        with run.lock:
            ahead, run.prescreen = run.prescreen, None
        if run.prompt is not None and self.prompt == run.masks.apply(run.prompt):
            self.prompt = run.prompt  # conditions see the real prompt
        self._input = {"prompt": self.prompt}
        if "history" in run.wanted:
            unscreened = [value for value in run.masks.unscreened(self._history) if value != self.prompt]
            self._input |= {"history": unscreened} if unscreened else {}
        if ahead is not None:
            is_same = self._input == {"prompt": ahead.prompt} and (ahead.model or None) == (self.model or None)
            if is_same and not ahead._was_told("model_unjudged"):
                self._take_over(ahead)
                return
            ahead.cut_off()
            if ahead.verdict is not None and not ahead.verdict.unchecked:
                self._replaces = ahead.activity_id
        await super()._pass_gate()

    def _take_over(self, ahead: "ModelCall") -> None:
        with self.run.lock:
            self.run.check(self.name)
            self.activity_id, self.start = ahead.activity_id, ahead.start
            self.verdict, self.screened = ahead.verdict, ahead.screened
            self.watch.verdict = ahead.watch.verdict
            self.run.rows[self.activity_id] = self

    def _start_event(self) -> Event:
        self._judged = to_json(self._input)
        event = events.activity_started(self.run.identity, self.activity_id, MODEL_CALL, [self._judged])
        if self._replaces:
            event["metadata"] = {"replaces": self._replaces}
        elif self.is_ahead and not self.model:
            event["metadata"] = {"prescreen": True}
        return event | ({"llm_model": to_json(self.model)} if self.model else {})

    def _admit(self, verdict: Verdict) -> None:
        if warning := verdict.metadata.get("warning"):
            warnings.warn(str(warning), stacklevel=1)
        masked = self._input
        if verdict.redacted is not None:
            masked = masked_arguments(self._input, self._judged, verdict.redacted)
        before, after = self._input.get("history", []), masked.get("history", [])
        if not isinstance(masked["prompt"], str) or not isinstance(after, list) or len(before) != len(after):
            raise UnusableRedaction("it is not shaped like the prompt")
        # Each verdict masks the real prompt, so a later one must not bring back what an earlier one hid.
        hidden = set(re.findall(r"\w+", self.prompt)) - set(re.findall(r"\w+", str(self.masked(self.prompt))))
        if masked["prompt"] is not self.prompt and hidden & set(re.findall(r"\w+", masked["prompt"])):
            raise UnusableRedaction("it would reveal what an earlier verdict masked")
        for value, screened in zip([self.prompt, *before], [masked["prompt"], *after], strict=True):
            self.run.masks.remember(value, screened)

    async def _finish(self, error: BaseException | None) -> None:
        if not self.started or self.closed:
            await super()._finish(error)
            return
        cause, has_tokens = error or self.failure, self.reply.has_tokens
        if cause is not None and not has_tokens and (self.is_answering or not isinstance(cause, Exception)):
            self.billing = self.billing or "partial"
        if error is not None and (has_tokens or self.billing):
            self._report_usage(self._refusal_inside or error)
        await super()._finish(error)
        if self.needs_usage and (self.billing == "partial" or not (cause or has_tokens or self.billing)):
            warnings.warn(_NO_USAGE.format(model=self.reply.model or self.model or "a model"), stacklevel=1)

    def _report_usage(self, cause: BaseException) -> None:
        """A call that was cut short is billed all the same. Nothing may wait here, so later events queue behind it."""
        sent = report(self, cause, self._usage_fields(), gate=self.needs_usage and not self.reports_end)
        if sent is not None and self.needs_usage:
            self.run._started.append(sent)

    def _usage_fields(self) -> Event:
        reply = self.reply
        total = reply.total_tokens
        if total is None and (reply.input_tokens or reply.output_tokens):
            total = (reply.input_tokens or 0) + (reply.output_tokens or 0)
        figures = {
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "total_tokens": total,
            "cost_usd": reply.cost_usd,
            "cached_input_tokens": reply.cached_input_tokens or None,
        }
        usage = {name: value for name, value in figures.items() if value is not None and math.isfinite(value)}
        fields: Event = to_json({"llm_model": reply.model or self.model, **usage})
        return fields | ({"metadata": {"billing": self.billing}} if self.billing else {})

    def _output_fields(self) -> Event:
        reply, fields = self.reply, self._usage_fields()
        usage = {name: value for name, value in fields.items() if name not in ("llm_model", "metadata")}
        fields["activity_output"] = to_json({"reply_text": reply.text, "model": fields["llm_model"], "usage": usage})
        if reply.data:
            fields["activity_output"]["reply_data"] = to_json(reply.data)
        return fields

    def _mask_output(self, sent: Any, redacted: Any) -> None:
        output = sent | {"reply_text": self.reply.text} | ({"reply_data": self.reply.data} if self.reply.data else {})
        masked = masked_output(output, sent, redacted)
        if isinstance(masked, str):
            masked = output | {"reply_text": masked}
        if not isinstance(masked, dict) or not isinstance(masked["reply_text"], str):
            raise UnusableRedaction("it is not shaped like the reply")
        data = masked.get("reply_data", ())
        if not isinstance(data, list | tuple) or len(data) != len(self.reply.data):
            raise UnusableRedaction("it is not shaped like the reply")
        if masked["reply_text"] is not self.reply.text or (data and data is not self.reply.data):
            self.reply = replace(self.reply, text=masked["reply_text"], data=data)
