"""What a scripted model says on each turn, independent of any runtime."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias


class ScriptError(AssertionError):
    """The script has no usable step for a request."""


@dataclass(frozen=True)
class ScriptedCall:
    """A tool call. It gets its id when it is played."""

    name: str
    arguments: Mapping[str, Any]
    id: str = ""


@dataclass(frozen=True)
class Turn:
    """One reply of the model."""

    text: str = ""
    calls: tuple[ScriptedCall, ...] = ()


Step: TypeAlias = (
    "str | ScriptedCall | Sequence[ScriptedCall] | BaseException | type[BaseException] "
    "| Callable[[Any], Step | Awaitable[Step]]"
)


def call(name: str, arguments: Mapping[str, Any] | None = None, /, **args: Any) -> ScriptedCall:
    """A step that calls a tool: `call("lookup", id=1)` or `call("lookup", {"id": 1})`."""
    return ScriptedCall(name, {**(arguments or {}), **args})


class Script:
    """Steps picked by the conversation, not by a counter, so that runs and processes can share them."""

    def __init__(self, steps: Iterable[Step], offset: int = 0) -> None:
        if isinstance(steps, str):
            raise TypeError(f"A script is a list of steps. Write [{steps!r}].")
        self._steps = tuple(steps)
        self._offset = offset

    async def play(self, replies: int, request: object) -> Turn:
        """The turn for a request that already holds `replies` assistant messages."""
        index = replies - self._offset
        if not 0 <= index < len(self._steps):
            raise ScriptError(
                f"The model was asked for step {index + 1}, but its script has {len(self._steps)} "
                f"(the request holds {replies} assistant messages, and offset is {self._offset}). "
                "Add a step, or set offset= to the number of assistant messages in the earlier history."
            )
        step: object = self._steps[index]
        while callable(step):  # An exception class is callable too, and gives its instance.
            step = step() if isinstance(step, type) else step(request)
            if inspect.isawaitable(step):
                step = await step
        if isinstance(step, BaseException):
            raise step
        if isinstance(step, str):
            return Turn(text=step)
        calls = [step] if isinstance(step, ScriptedCall) else step
        if not (isinstance(calls, list | tuple) and calls and all(isinstance(c, ScriptedCall) for c in calls)):
            raise ScriptError(
                f"Step {index + 1} of the script is {step!r}. Use text, a call(...), a list of calls, "
                "an exception, or a function of the request that returns one of these."
            )
        # Copied, so that a tool that changes its arguments cannot change the next run's script.
        return Turn(
            calls=tuple(
                replace(each, id=f"call_{replies + 1}_{n}", arguments=copy.deepcopy(each.arguments))
                for n, each in enumerate(calls, 1)
            )
        )
