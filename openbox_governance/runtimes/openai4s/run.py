"""The governed run that the current code belongs to."""

import contextlib
import contextvars
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from openai4s.agent.runtime import LocalActionExecutor
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from ..kit import PausableScope, ToolFailed, Validate, block_on


class Run:
    def __init__(self, governance: Governance, scope: PausableScope, prompt: str) -> None:
        self.governance, self.scope, self.prompt = governance, scope, prompt
        self.parent = current.get()
        self.children: set[Run] = set()
        self._interrupted = False

    @property
    def interrupted(self) -> bool:
        return self._interrupted or (self.parent is not None and self.parent.interrupted)

    def interrupt(self, cause: BaseException) -> None:
        """Ctrl-C reaches one thread only, and the process may end before a child in another notices."""
        self._interrupted = True
        for child in list(self.children):
            child.interrupt(cause)
            block_on(child.scope.close(cause))

    def call(
        self, name: str, args: Mapping[str, Any], body: Callable[[Any], Any], validate: Validate, schema: Any = None
    ) -> Any:
        """Pass the gate, run `body` with the arguments that passed, and return its screened result."""
        if self.interrupted:
            raise ToolFailed(f"{name} was not run, because its run was interrupted")
        with self.governance.activity(name, args, validate=validate, schema=schema) as call:
            result = call.result = body(call)
            if isinstance(result, dict) and set(result) == {"error"}:
                call.failure = ToolFailed(result["error"])
        return call.result


class Background:
    """A background cell calls the host from a thread with no context, so its run is found by its dispatcher."""

    def __init__(self) -> None:
        self._contexts: weakref.WeakKeyDictionary[Any, contextvars.Context] = weakref.WeakKeyDictionary()

    def remember(self, dispatcher: Any) -> None:
        if dispatcher is not None:
            self._contexts[dispatcher] = contextvars.copy_context()

    def forget(self, dispatcher: Any) -> None:
        with contextlib.suppress(KeyError, TypeError):
            del self._contexts[dispatcher]

    def context_of(self, dispatcher: Any) -> contextvars.Context | None:
        try:
            return self._contexts[dispatcher].copy()
        except (KeyError, TypeError):
            return None


def require_local_executor(engine: Any) -> None:
    if not isinstance(engine.executor, LocalActionExecutor):
        raise OpenBoxConfigError(
            f"{type(engine.executor).__name__} could run tools past the gate. "
            "Build the AgentEngine on OpenAI4S's LocalActionExecutor."
        )


governing: contextvars.ContextVar[Governance | None] = contextvars.ContextVar("openbox_openai4s", default=None)
current: contextvars.ContextVar[Run | None] = contextvars.ContextVar("openbox_openai4s_run", default=None)
background = Background()
