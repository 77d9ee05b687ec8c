"""The object that an application holds."""

import asyncio
import contextvars
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload

from openbox_core.errors import OpenBoxAuthError, OpenBoxConfigError, OpenBoxNetworkError

from . import hooks
from .backends import open_backend
from .blocking import settled
from .observe import EventStream
from .observe.inbox import MAX_QUEUED
from .observe.listeners import Types
from .options import GovernanceOptions, read_options
from .protocol.factories import CustomEvent
from .protocol.schemas import Schema
from .protocol.verdicts import BadKey, Outage, Unanswered, Verdict
from .run import custom_events
from .run.context import Binding, bind_context
from .run.decorator import govern_function
from .run.frames import offered_tools
from .run.kernel import Kernel
from .run.model_call import ModelCall
from .run.pause import PausableScope, ResumedScope
from .run.run_scope import RunScope
from .run.tool_call import ToolCall, Validate

if TYPE_CHECKING:
    from .approvals import Approvals
    from .freezes import Freezes

F = TypeVar("F", bound=Callable[..., Any])


class Governance:
    """Checks an agent's actions against a policy before they happen. It knows no runtime.

    The constructor uses no network. One object serves any number of runs, threads and event loops.
    """

    engine_name: ClassVar[str] = "governance"

    def __init__(self, options: GovernanceOptions | None = None, /, **settings: Any) -> None:
        if options is not None and (settings or not isinstance(options, GovernanceOptions)):
            raise OpenBoxConfigError('Pass options by name, as in Governance(policy="openbox.yaml").')
        self.options = options or read_options(settings)
        for kind, what in (
            ("chain", "runs are not recorded"),
            ("llm", "model calls"),
            ("tool", "tool calls"),
        ):
            if not getattr(self.options, f"send_{kind}_start_event"):
                effect = what if kind == "chain" else f"{what} are not gated"
                warnings.warn(f"send_{kind}_start_event is off, so {effect}.", stacklevel=2)
        self._tools_seen: set[str] = set()
        backend = self._backend = open_backend(self.options, self.engine_name)
        self._kernel = Kernel(
            self.options, backend.outbox, backend.checkpoints, backend.tool_filter, self.engine_name, backend.judge
        )
        if self.options.instrument:
            hooks.install(self._kernel)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.options.agent_name or 'an agent'}>"

    def run_scope(
        self,
        prompt: str | None = None,
        *,
        model: str | None = None,
        agent_name: str | None = None,
        history: Iterable[Any] = (),
        can_pause: bool = False,
    ) -> PausableScope:
        """One run. Its prompt is screened on entry, and `history` (earlier turns) with it."""
        return PausableScope(self._kernel, prompt, model, agent_name, history, can_pause)

    def resume_scope(self, run_id: str, accept: Callable[[dict[str, Any]], None]) -> ResumedScope:
        """Go on with a run that `scope.pause(state)` saved. If `accept(state)` raises, the run stays paused."""
        return ResumedScope(self._kernel, run_id, accept)

    def activity(
        self,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        tool_type: str | None = None,
        subagent_name: str | None = None,
        key: str | None = None,
        validate: Validate | None = None,
        schema: Schema | None = None,
    ) -> ToolCall:
        """One tool call. Inside the scope use `call.args` and set `call.result`; after it, read `call.result`.

        `key` is the runtime's own id for the call. With it, in a run that can pause, entering may raise `Paused`.
        `schema` is the JSON Schema of the arguments, by which an approver's edit is refused as it is made. `validate`
        is given an edit just before the tool would run, and raises if the tool cannot take it.
        """
        given = {} if args is None else args
        return ToolCall(self._kernel, RunScope, name, given, tool_type, subagent_name, key, validate, schema)

    def offered_tools(self, names: Iterable[str]) -> list[str]:
        """The names to show the model now: all of them, less those that `hide_refused_tools` hides."""
        return offered_tools(self._kernel, names)

    def model_call(self, prompt: str, *, model: str | None = None, history: Iterable[Any] = ()) -> ModelCall:
        """One model call. Inside the scope send `call.masked(text)` and set `call.reply`."""
        return ModelCall(self._kernel, RunScope, prompt, model, history)

    @overload
    def tool(self, function: F, /, *, name: str | None = None, tool_type: str | None = None) -> F: ...

    @overload
    def tool(self, /, *, name: str | None = None, tool_type: str | None = None) -> Callable[[F], F]: ...

    def tool(self, function: Any = None, /, *, name: str | None = None, tool_type: str | None = None) -> Any:
        """Govern every call of a function, sync or async."""
        if function is None:
            return lambda function: govern_function(self._kernel, function, name, tool_type)
        return govern_function(self._kernel, function, name, tool_type)

    def context(self, **values: Any) -> Binding[Mapping[str, Any]]:
        """Bind values that conditions see as `context`, and that the record keeps."""
        return bind_context(values)

    async def gate(self, event: CustomEvent) -> Verdict:
        """Send a protocol event of your own under the current run, and raise unless it may go ahead.

        Only you know what the event stands for, so you must apply the verdict's `redacted`, if it has one.
        """
        return await custom_events.gate(self._kernel, event)

    def telemetry(self, event: CustomEvent) -> None:
        """Send a protocol event of your own under the current run, in the background. It never raises."""
        custom_events.telemetry(self._kernel, event)

    def subscribe(
        self, listener: Callable[[Any], object], types: Types = None, *, max_queued: int = MAX_QUEUED
    ) -> Callable[[], None]:
        """Call `listener`, sync or async, with each event of these types. Returns the way to unsubscribe."""
        return self._kernel.publisher.listeners.subscribe(listener, types, max_queued)

    def events(self, types: Types = None, *, max_queued: int = MAX_QUEUED) -> EventStream:
        """The events from now on, as an async iterator."""
        return self._kernel.publisher.listeners.stream(types, max_queued)

    @property
    def approvals(self) -> "Approvals":
        """The requests that wait for a person."""
        return self._backend.approvals(self._kernel)

    @property
    def freezes(self) -> "Freezes":
        """The freezes that stop agents or tools, for every process that uses this store."""
        return self._backend.freezes()

    @property
    def dropped_events(self) -> int:
        """How many background events of this process were given up on. It is final after `close`."""
        return self._kernel.outbox.dropped

    async def validate_key(self) -> None:
        """Raise unless the policy server accepts the key. Under `fail_open` an outage only warns."""
        asked = self._kernel.outbox.validate_key()
        if self._kernel.judge is not None:
            self._kernel.judge.wake()
        await settled(asked)
        try:
            if not asked.result():
                raise BadKey("it says that the key is not valid, or not active")
        except BadKey as fault:
            raise OpenBoxAuthError(f"The policy server does not accept api_key: {fault}.") from None
        except Unanswered as fault:
            if not (isinstance(fault, Outage) and self.options.on_api_error == "fail_open"):
                raise OpenBoxNetworkError(f"api_key could not be checked: {fault}.") from None
            warnings.warn(f"api_key was not checked: {fault}.", stacklevel=2)
        else:
            await self._kernel.checkpoints.check()

    def close(self) -> None:
        """End the runs that are still open, deliver what is queued, and let go of everything."""
        self._kernel.close()
        hooks.uninstall(self._kernel)

    async def aclose(self) -> None:
        await contextvars.Context().run(asyncio.ensure_future, asyncio.to_thread(self.close))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _warn_of_unknown_tools(self, names: list[str] | None) -> None:
        if names is None:
            return
        # Agents that share a policy each have only some of its tools.
        self._tools_seen.update(names)
        for warning in self._backend.unknown_tools([*self._tools_seen, *self._kernel.blind_spots.governed_tools]):
            warnings.warn(warning, stacklevel=3)
