"""The tools that are worth offering to the model."""

import contextvars
from collections.abc import Iterable

from .context import bound_context, frame_in
from .kernel import Kernel


def offered_tools(kernel: Kernel, names: Iterable[str]) -> list[str]:
    options, names = kernel.options, list(names)
    if not options.hide_refused_tools:
        return names
    frame = frame_in(kernel)
    context = frame.run.current_context() if frame else {"session_id": options.session_id, **bound_context.get()}
    gated = [name for name in names if options.gates_tool(name)]
    # Outside the run, so that reading a changed policy file is not taken for the agent's own work.
    refused = contextvars.Context().run(
        kernel.refused_tools, gated, context.get("session_id"), options.on_approval != "refuse"
    )
    return [name for name in names if name not in refused]
