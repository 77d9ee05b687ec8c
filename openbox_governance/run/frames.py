"""Which run and activity the current code is in. Each open scope adds a frame, as a call does to a stack."""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from ..blocking import block_on
from .context import bound_context
from .kernel import Kernel
from .row import Row
from .state import RunState


@dataclass(frozen=True, slots=True)
class Frame:
    run: RunState
    activity: Row | None
    outer: "Frame | None"

    @property
    def enclosing_tool(self) -> Row | None:
        """The innermost open tool call around this frame, whichever kernel's it is."""
        frame = self.outer
        while frame is not None and not (frame.activity and frame.activity.is_tool and not frame.activity.closed):
            frame = frame.outer
        return frame.activity if frame else None


@dataclass(frozen=True, slots=True)
class CurrentCall:
    """The tool call that is running. `call_id` serves as an idempotency key."""

    run_id: str
    call_id: str
    tool: str


current_frame: ContextVar[Frame | None] = ContextVar("openbox_frame", default=None)


def frames() -> Iterator[Frame]:
    """From the innermost frame outwards."""
    frame = current_frame.get()
    while frame is not None:
        yield frame
        frame = frame.outer


def open_frame() -> Frame | None:
    """The innermost frame in a run that is still open, whichever kernel's it is."""
    return next((frame for frame in frames() if not frame.run.ended), None)


def frame_in(kernel: Kernel) -> Frame | None:
    """The innermost frame in a run of this kernel that is still open."""
    for frame in frames():
        if frame.run.ended:
            # A task that outlives a refused run must not carry on in a fresh one.
            frame.run.raise_if_refused()
        elif frame.run.kernel is kernel:
            return frame
    return None


def offered_tools(kernel: Kernel, names: Iterable[str]) -> list[str]:
    """The tools that are worth offering to the model from the current frame."""
    options, names = kernel.options, list(names)
    if not options.hide_refused_tools:
        return names
    frame = frame_in(kernel)
    context = frame.run.current_context() if frame else {"session_id": options.session_id, **bound_context.get()}
    gated = [name for name in names if options.gates_tool(name)]
    at_hand = frame.activity.tool_filter if frame and frame.activity else None
    refused = (at_hand or block_on(kernel.tool_filter(context.get("session_id"))))(gated)
    return [name for name in names if name not in refused]


def current_call() -> CurrentCall | None:
    """The governed tool call that this code runs in, or None outside one."""
    for frame in frames():
        if frame.activity is not None and frame.activity.is_tool:
            if frame.activity.closed:
                return None  # a task that outlives its tool must not reuse the key
            return CurrentCall(frame.run.run_id, frame.activity.call_id, frame.activity.name)
    return None
