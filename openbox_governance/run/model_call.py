"""A call to a model, and the pre-screen that stands in for a run's first one."""

import contextlib
import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import Refusal
from ..observe.events import ModelEnded, ModelStarted, Status
from ..protocol import factories
from ..protocol.additions import Billing, EventAdditions, VerdictAdditions
from ..protocol.events import MODEL_CALL, GovernanceEvent
from ..protocol.factories import Completion
from ..protocol.redaction import UnusableRedaction, masked_prompt, masked_reply
from ..protocol.values import JsonObject, to_json
from ..protocol.verdicts import Verdict
from .activity import Activity, NewRun
from .conversation import EarlierTurns, History
from .gate import learn_wants
from .kernel import Kernel
from .redacted_view import redacted_prompt
from .reply import NO_USAGE, Reply, ReplyField
from .scope import Scope
from .state import RunState

if TYPE_CHECKING:
    from ..observe.spans import Span, Spans

S = TypeVar("S")


class ModelCall(Activity):
    """Send the model `masked(value)` for each value, and set `reply`. After the scope, `reply` is screened.

    `history` holds the text and data of the conversation's turns.
    """

    reply = ReplyField()

    def __init__(
        self, kernel: Kernel, new_run: NewRun, prompt: str, model: str | None, history: Iterable[Any] = ()
    ) -> None:
        gated, reports_end = kernel.options.send_llm_start_event, kernel.options.send_llm_end_event
        super().__init__(kernel, new_run, MODEL_CALL, gated=gated, reports_end=reports_end)
        self.prompt, self.model, self.reply = prompt, model, Reply()
        # Whether the model has begun to answer. From then on the call is billed, even if it fails.
        self.is_answering = False
        self.billing: Billing | None = None
        self._replaces: str | None = None
        self._history = history if isinstance(history, History | Collection) else list(history)
        # The turns that no verdict has screened yet, and the input as it was sent.
        self._new_turns: list[Any] = []
        self._earlier = EarlierTurns()
        self._judged: JsonObject = {}

    @property
    def holds_text(self) -> bool:
        """Whether a stream must be held back until its text has been judged."""
        return self.kernel.options.screen_output or (self.screened and not self._told.usage_only)

    @property
    def needs_usage(self) -> bool:
        """Whether the policy counts this call's tokens, so that a stream must be asked for them."""
        return bool(self._told.needs_usage or self._told.usage_only)

    async def steps(self, begin: Callable[[], AsyncIterable[S]]) -> AsyncGenerator[S, None]:
        async with contextlib.aclosing(super().steps(begin)) as items:
            async for item in items:
                self.is_answering = True
                yield item

    def masked(self, value: Any) -> Any:
        return self.run.masks.apply(value)

    def redacted_view(self, verdict: Verdict) -> Mapping[str, Any] | None:
        return redacted_prompt(self._judged, self.masked(self.prompt), verdict)

    async def open_as_prescreen(self) -> None:
        """Screen the run's prompt now, and keep the row for the first model call."""
        if self.gated:
            self.is_prescreen = True
            await self.open()
            self.started = False
            self.run.prescreen = self

    @property
    def _told(self) -> VerdictAdditions:
        return self.verdict.additions if self.verdict else VerdictAdditions()

    @property
    def _in_tool(self) -> bool | None:
        """Under reversible masks: its reply goes to a tool, which `restore` has not named, so nothing is restored."""
        return (self.run.restores and self.enclosing_tool is not None) or None

    def _run_of_its_own(self) -> Scope[RunState]:
        return self._new_run(self.kernel, self.prompt, self.model, history=self._history)

    async def _pass_gate(self) -> None:
        run = self.run
        with run.lock:
            prescreen, run.prescreen = run.prescreen, None
        if run.prompt is not None and self.prompt == run.masks.apply(run.prompt):
            self.prompt = run.prompt  # conditions see the real prompt
        may_be_unheard = run.prompt is None or (run.unchecked and not self.is_prescreen)
        if may_be_unheard and not run.wants.notes and self._history:
            await learn_wants(run, self.name)
        if run.wants.history:
            self._new_turns = [value for value in run.masks.unscreened(self._history) if value != self.prompt]
        self._earlier = run.chat.unscreened(
            self._history, self.prompt, self.model, run.wants, is_prescreen=self.is_prescreen
        )
        wanted = run.wants
        if not self._takes_over(prescreen):
            try:
                await super()._pass_gate()
            except Refusal:
                run.note_refused_prompt(self.prompt)
                raise
        if not run.wants.notes:
            session_id = run.current_context().get("session_id")
            run.chat.withhold_refused(self._history, self.prompt, self.kernel.refused_prompts, session_id)
        if not self.is_prescreen:
            run.chat.has_begun = True
            # After an outage, the next call sends the earlier turns that this one could not have judged.
            if not (run.unchecked and (self.is_unchecked or wanted != run.wants)):
                run.chat.note_call(self.prompt, self.model)
            if self.kernel.options.hide_refused_tools:
                self.tool_filter = await self.kernel.tool_filter(run.current_context().get("session_id"))
                run.check(self.name)

    def _takes_over(self, prescreen: object) -> bool:
        """Go on in the pre-screen's row if that judged all that this call sends. Otherwise close that row."""
        if not isinstance(prescreen, ModelCall):
            return False
        is_same = (prescreen.prompt, prescreen.model or None) == (self.prompt, self.model or None)
        is_unfit = prescreen.is_unchecked and self.run.restores and self._needs_verdict()
        if is_same and not (self._new_turns or self._earlier or prescreen._told.model_unjudged or is_unfit):
            self._take_over(prescreen)
            return True
        prescreen.cut_off()
        if prescreen.verdict is not None and not prescreen.verdict.unchecked:
            self._replaces = prescreen.activity_id
        return False

    def _take_over(self, prescreen: "ModelCall") -> None:
        with self.run.lock:
            self.run.check(self.name)
            self.activity_id, self.start = prescreen.activity_id, prescreen.start
            self.verdict, self.screened = prescreen.verdict, prescreen.screened
            self.run.rows[self.activity_id] = self
        if (given := prescreen.observation.verdict) is not None:
            self.observation.verdict = given
            self.kernel.publisher.with_span(self.observation, lambda span: span.note(given))

    def _start_event(self) -> GovernanceEvent:
        self._judged = to_json(factories.model_input(self.prompt, self._new_turns))
        is_early = self.is_prescreen and not self.model and not self._replaces
        additions = EventAdditions(replaces=self._replaces, prescreen=is_early or None, in_tool=self._in_tool)
        if earlier := self._earlier:
            additions.answered_prompts, additions.unanswered_prompts = earlier.answered, earlier.unanswered
            additions.earlier_results, additions.own_results = to_json(earlier.results), earlier.own_results or None
        return factories.model_started(self.run.identity, self.activity_id, self._judged, self.model, additions)

    def _needs_verdict(self) -> str | None:
        return self.run.chat.why_unfit(self._history, self.prompt, self.run.placeholders)

    def _admit(self, verdict: Verdict) -> None:
        if verdict.additions.warning:
            warnings.warn(verdict.additions.warning, stacklevel=1)
        if verdict.unchecked and verdict.redacted is None:
            return  # nothing was screened, so the next call sends it all again
        prompt, turns = self.prompt, self._new_turns
        if verdict.redacted is not None:
            prompt, turns = masked_prompt(prompt, turns, self._judged, verdict.redacted)
        if self.run.masks.would_reveal(self.prompt, prompt):
            raise UnusableRedaction("it would reveal what an earlier verdict masked")
        for value, screened in zip([self.prompt, *self._new_turns], [prompt, *turns], strict=True):
            self.run.masks.remember(value, screened)
        self.run.chat.admit(self._earlier, self.model, verdict)

    async def _finish(self, error: BaseException | None) -> None:
        if not self.started or self.closed:
            await super()._finish(error)
            return
        if self.inside is None:
            self.run.pausing.note_reply(self.reply.call_ids)
        cause, has_tokens = error or self.failure, self.reply.has_tokens
        if cause is not None and not has_tokens and (self.is_answering or not isinstance(cause, Exception)):
            self.billing = self.billing or "partial"
        if error is not None and (has_tokens or self.billing):
            self._report_usage(self._refusal_inside or error)
        await super()._finish(error)
        if self.needs_usage and (self.billing == "partial" or not (cause or has_tokens or self.billing)):
            warnings.warn(NO_USAGE.format(model=self.reply.model or self.model or "a model"), stacklevel=1)

    def _report_usage(self, cause: BaseException) -> None:
        """A call that was cut short is billed all the same. Nothing may wait here, so later events queue behind it."""
        with self.run.lock:
            completion = self._completion(with_reply=False)
            sent = self.report(cause, completion, gate=self.needs_usage and not self.reports_end)
            if sent is not None and self.needs_usage:
                self.run.delivery.add_barrier(sent)

    def _completion(self, *, with_reply: bool = True) -> Completion:
        reply = self.reply
        additions = EventAdditions(billing=self.billing, in_tool=self._in_tool)
        completion = factories.model_completion(reply.model or self.model, reply.usage, additions)
        return factories.with_reply(completion, reply.text, reply.data) if with_reply else completion

    def _mask_output(self, sent: Any, verdict: Verdict) -> None:
        text, data = masked_reply(self.reply.text, self.reply.data, sent, verdict.redacted)
        if not self._in_tool:
            self.run.placeholders.in_replies.update(verdict.additions.issued or ())
        if text is not self.reply.text or (data and data is not self.reply.data):
            self.reply = replace(self.reply, text=text, data=data)

    def _start_span(self, spans: "Spans", above: "Span", directly: bool) -> "Span":
        return spans.model(self.model, above, directly)

    def _started_event(self, content: Mapping[str, Any] | None) -> ModelStarted:
        prompt = (content or {}).get("prompt")
        return ModelStarted(run_id=self.run.run_id, activity_id=self.activity_id, model=self.model, prompt=prompt)

    def _ended_event(self, status: Status, error_type: str | None) -> ModelEnded:
        return ModelEnded(
            run_id=self.run.run_id,
            activity_id=self.activity_id,
            model=self.reply.model or self.model,
            status=status,
            error_type=error_type,
            seconds=self.observation.seconds,
            input_tokens=self.reply.input_tokens,
            output_tokens=self.reply.output_tokens,
        )
