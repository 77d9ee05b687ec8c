"""Opening and ending a run."""

from collections.abc import Iterable
from typing import Any

from ..errors import Blocked, Halted, Refusal
from ..protocol import factories
from ..protocol.events import Ending, Status
from ..protocol.redaction import UnusableRedaction, masked_prompt
from ..protocol.values import Unjudgeable
from .context import bound_context
from .endings import ending_for, overrides
from .frames import Frame, current_frame, frames, open_frame
from .gate import Gate, enforce
from .kernel import Kernel
from .model_call import ModelCall
from .scope import Scope
from .state import RunState, new_id

_RAISED_AGAIN = (
    "This refusal was caught inside its run. A refusal ends its run, so it is raised again: catch it around the run."
)


class RunScope(Scope[RunState]):
    """One run. A run that is opened inside another is its sub-agent."""

    run: RunState

    def __init__(
        self,
        kernel: Kernel,
        prompt: str | None = None,
        model: str | None = None,
        agent_name: str | None = None,
        history: Iterable[Any] = (),
        can_pause: bool = False,
    ) -> None:
        self._kernel = kernel
        self._prompt = prompt
        self._model = model
        self._agent_name = agent_name
        self._history = history
        self._can_pause = can_pause
        self._ending = Ending("completed")
        self._reason: str | None = None

    def stopped(self, reason: str, status: Status = "failed") -> None:
        """Say why the runtime stopped, when it returns its endings and does not raise them."""
        self._reason = reason
        if status != "completed":
            self._ending = Ending(status, "RunStopped", f"the run stopped: {reason}")

    async def open(self) -> RunState:
        if self.frame is not None:
            raise RuntimeError("a run scope is used once; call run_scope() again for the next run")
        for frame in frames():
            frame.run.raise_if_refused()
        if (outer := open_frame()) is not None:
            await outer.run.commit()  # what a sub-agent does must not be repeated by a second resume
        run = self.run = self._new_state(outer.run if outer else None)
        run.pausing.is_possible = self._can_pause and outer is None
        run.opened_by = outer.activity if outer else None
        self.frame = Frame(run, None, current_frame.get() if outer else None)
        run.check("The run")
        try:
            run.start()
            run.check("The run")
            if self._prompt is not None:
                await self._screen(self._prompt)
        except BaseException as error:
            if isinstance(error, Refusal) and self._prompt:
                run.note_refused_prompt(self._prompt)
            await self.close(error)
            raise
        return run

    async def close(self, error: BaseException | None = None) -> None:
        run = self.run
        if isinstance(error, Refusal) and not error.told:
            run.refuse(error)
        refusal = run.standing_refusal()
        # A halt in reply to a completion takes effect at the next gate. If none came, the run keeps its result.
        overriding = refusal if overrides(refusal, error) and run.refused_something else None
        cause = overriding or error
        run.end(ending_for(cause) if cause else self._ending, self._reason)
        if run.parent is not None and refusal is not None and not isinstance(refusal, Halted):
            (run.opened_by.refused_inside if run.opened_by else run.parent.refuse)(refusal)
        # A generator that is being closed by the collector may not wait.
        if not isinstance(error, GeneratorExit):
            await run.delivery.catch_up()
        if overriding is not None:
            if error is None and _RAISED_AGAIN not in getattr(overriding, "__notes__", ()):
                overriding.add_note(_RAISED_AGAIN)
            raise overriding

    def _new_state(self, parent: RunState | None) -> RunState:
        kernel, options = self._kernel, self._kernel.options
        context = {"session_id": options.session_id} if options.session_id else {}
        context |= {**bound_context.get(), **(parent.pinned_context if parent else {})}
        # A sub-agent keeps its own name, or the record could not tell it from its parent.
        names = (self._agent_name, options.agent_name) if parent else (options.agent_name, self._agent_name)
        workflow_id = new_id()
        identity = factories.RunIdentity(
            workflow_id,
            run_id=new_id(),
            agent=str(context.get("agent_name") or names[0] or names[1] or "agent"),
            task_queue=str(context.get("task_queue") or options.task_queue or kernel.engine_name),
            family_id=parent.identity.family_id if parent else workflow_id,
            parent_workflow_id=parent.workflow_id if parent else None,
        )
        return RunState(kernel, identity, context, parent)

    async def _screen(self, prompt: str) -> None:
        run = self.run
        try:
            run.set_prompt(prompt)
            # Inside a tool, even one whose run has ended, the prompt may be a model's words.
            in_tool = any(frame.activity is not None for frame in frames())
            asked = run.send(factories.prompt_received(run.identity, run.prompt_as_sent, in_tool=in_tool), gate=True)
            verdict = await enforce(run, asked, "The prompt", Gate("prompt", None))
            if verdict.redacted is not None:
                sent = factories.model_input(run.prompt_as_sent, [])
                run.masks.remember(prompt, masked_prompt(prompt, [], sent, verdict.redacted)[0])
        except (Unjudgeable, UnusableRedaction) as fault:
            raise Blocked("The prompt", str(fault)) from None
        prescreen = ModelCall(self._kernel, RunScope, prompt, self._model, self._history)
        with self.bound():
            await prescreen.open_as_prescreen()
