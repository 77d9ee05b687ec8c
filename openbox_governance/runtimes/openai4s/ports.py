"""An engine's run, with its model and its executor behind the gate."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from openai4s.agent import ExecutionOutcome, ModelReply, RunState
from openai4s.agent.actions import FINALIZE_RESPONSE_NAME, CodeCell
from openai4s.agent.runtime import ChatModel
from openai4s.llm import provider_specs

from ...errors import Refusal
from ...governance import Governance
from ...run.context import Binding
from ..support import ToolFailed
from .messages import Message, as_screened, history_of, masked_messages, prompt_of, reply_in
from .run import Run, background, current, require_local_executor

CELL = "code_cell"
_CELL_RAISED = "[system] The cell stopped at the first exception."


def run_engine(governance: Governance, engine: Any, given: Any, proceed: Callable[[Any, Any], Any]) -> Any:
    require_local_executor(engine)
    messages = list(given.messages if isinstance(given, RunState) else given)
    prompt = prompt_of(messages)
    scope = governance.run_scope(prompt, model=_name_of(engine.model), history=history_of(messages))
    run = Run(governance, scope, prompt)
    governed = copy.copy(engine)
    governed.model, governed.executor = _Model(engine.model, run), _Executor(engine.executor, run)
    governed.cancellation = _Cancellation(engine.cancellation, run)
    siblings = run.parent.children if run.parent else set()
    with scope as state, Binding(current, run):
        siblings.add(run)
        try:
            background.remember(engine.executor.dispatcher)
            # Masked from the start, since the runtime's summaries and safety screens read these too.
            masked = masked_messages(messages, state.masks)
            if isinstance(given, RunState):
                given.messages[:] = map(dict, masked)
            result = proceed(governed, given if isinstance(given, RunState) else masked)
        except KeyboardInterrupt as cause:
            run.interrupt(cause)
            _stop_children(engine.executor.dispatcher)
            raise
        finally:
            siblings.discard(run)
        reason = result.stop_reason
        scope.stopped(
            reason, "completed" if reason == "submitted" else "cancelled" if reason == "cancelled" else "failed"
        )
    return result


def _stop_children(dispatcher: Any) -> None:
    if cancel_all := getattr(getattr(dispatcher, "_delegate_fn", None), "cancel_all", None):
        cancel_all("parent agent interrupted")


def _name_of(model: Any) -> str | None:
    cfg = getattr(model, "cfg", None)
    default = provider_specs().get(getattr(cfg, "provider", ""), {}).get("model")
    return getattr(cfg, "model", None) or default or None


class _Cancellation:
    def __init__(self, cancellation: Any, run: Run) -> None:
        self._cancellation, self._run = cancellation, run

    def cancelled(self) -> bool:
        return self._run.interrupted or bool(self._cancellation.cancelled())


class _Model:
    def __init__(self, model: Any, run: Run) -> None:
        self._model, self._run = model, run

    def complete(self, messages: Sequence[Message], on_delta: Callable[[str], None]) -> Any:
        run, held = self._run, list[str]()
        with run.governance.model_call(run.prompt, model=_name_of(self._model), history=history_of(messages)) as call:
            outgoing = masked_messages(messages, call.run.masks)
            hand_on = held.append if call.holds_text else on_delta

            def hear(delta: str) -> None:
                call.is_answering = True
                hand_on(delta)

            answer = self._offering(outgoing).complete(outgoing, hear)
            reply = answer if isinstance(answer, ModelReply) else ModelReply.from_mapping(answer)
            call.reply = original = reply_in(reply)
        if held:
            on_delta(call.reply.text)
        return reply if call.reply is original else as_screened(reply, call.reply)

    def _offering(self, messages: Sequence[Message]) -> Any:
        model, governance = self._model, self._run.governance
        if not governance.options.hide_refused_tools or not isinstance(model, ChatModel):
            return model
        specs = model.tools(messages) if callable(model.tools) else model.tools
        offered = {FINALIZE_RESPONSE_NAME, *governance.offered_tools(spec.name for spec in specs)}
        return replace(model, tools=[spec for spec in specs if spec.name in offered])


class _Executor:
    def __init__(self, executor: Any, run: Run) -> None:
        self._executor, self._run = executor, run
        self.bind_progress_circuit = executor.bind_progress_circuit

    def execute(self, action: Any, reply: Any, state: Any) -> Any:
        if self._run.interrupted:
            return ExecutionOutcome(stop_reason="cancelled")
        execute = self._cell if isinstance(action, CodeCell) else self._executor.execute
        outcome = execute(action, reply, state)
        # The runtime turns every error into a result, also a refusal that must end the run.
        self._run.scope.run.raise_if_refused()
        return outcome

    def _cell(self, cell: Any, reply: Any, state: Any) -> Any:
        try:
            args = {"language": cell.language, "code": cell.code}
            with self._run.governance.activity(CELL, args, validate=_validate_cell) as call:
                outcome = self._executor.execute(CodeCell(**call.args), reply, state)
                call.result = outcome.observation
                if _CELL_RAISED in outcome.observation:
                    call.failure = ToolFailed("the cell raised an error")
        except Refusal as refusal:
            if not refusal.told:
                raise
            return _observing(ExecutionOutcome(), f"[Observation]\n{refusal}")
        return outcome if call.result is outcome.observation else _observing(outcome, str(call.result))


def _observing(outcome: Any, text: str) -> Any:
    return replace(outcome, history_messages=({"role": "user", "content": text},), observation=text)


def _validate_cell(args: Mapping[str, Any]) -> None:
    if (
        set(args) != {"language", "code"}
        or args["language"] not in ("python", "r")
        or not isinstance(args["code"], str)
    ):
        raise ValueError('a cell takes `code` as text, and `language` as "python" or "r"')
