"""The tools that are worth offering to the model."""

import contextvars
from collections.abc import Iterable

from .kernel import Kernel
from .place import bound_context, place_in


def offered_tools(kernel: Kernel, names: Iterable[str]) -> list[str]:
    options, names = kernel.options, list(names)
    if not options.hide_refused_tools:
        return names
    place = place_in(kernel)
    context = place.run.current_context() if place else {"session_id": options.session_id, **bound_context.get()}
    gated = [name for name in names if options.gates_tool(name)]
    # Outside the run, so that reading a changed policy file is not taken for the agent's own work.
    refused = contextvars.Context().run(
        kernel.refused_tools, gated, context.get("session_id"), options.on_approval != "refuse"
    )
    return [name for name in names if name not in refused]
