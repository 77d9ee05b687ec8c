"""Which tools a model is offered, and what becomes of a call that is refused, edited or gated twice."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ...errors import Refusal
from ...governance import Governance
from ...run.tool_call import ToolCall

T = TypeVar("T")


class ToolFailed(Exception):
    """The `failure` of a call whose runtime hands its error back as a result."""


def offered(
    governance: Governance,
    tools: Sequence[T],
    name_of: Callable[[T], str | None],
    required: Iterable[object] = (),
) -> list[T]:
    """The tools to list in a request, without those that `hide_refused_tools` hides.

    `name_of` gives None for a tool that is not gated. A tool that the request names in `required` stays, because
    providers reject a request that requires a tool which it does not list.
    """
    names = list(map(name_of, tools))
    kept = {None, *governance.offered_tools(name for name in names if name is not None)}
    kept.update(name for name in required if isinstance(name, str))
    return [tool for tool, name in zip(tools, names, strict=True) if name in kept]


def warn_of_unknown_tools(governance: Governance, names: list[str] | None) -> None:
    """Warn if the policy names a tool that no agent has. `names` is None when an agent cannot list its tools."""
    governance._warn_of_unknown_tools(names)


def is_governed_tool(governance: Governance, name: str) -> bool:
    """Whether a function of this name has `@governance.tool`, or a call of it has come to a gate."""
    return name in governance._kernel.blind_spots.governed_tools


def note_asked(governance: Governance, calls: Iterable[tuple[str, str]]) -> None:
    """Note the tool and the id of each call in a reply, where the application's own code may run them."""
    spots = governance._kernel.blind_spots
    spots.ungoverned_calls.update((tool, call_id) for tool, call_id in calls if tool not in spots.governed_tools)


def warn_of_ungated(governance: Governance, answered: Iterable[str | None]) -> None:
    """Warn of each noted call whose id is among these, if its tool has never come to a gate."""
    if (spots := governance._kernel.blind_spots).ungoverned_calls:
        spots.check_answered(list(answered))


def tell_model(refusal: Refusal) -> str:
    """The text that the model gets as a refused call's result. A refusal that must end the run is raised again."""
    if not refusal.told:
        raise refusal
    return str(refusal)


def is_screened(call: ToolCall) -> bool:
    """Whether the result is judged, so that no part of it may be shown before the call has closed."""
    return call.screened


def recheck(call: ToolCall) -> None:
    """Raise if the run has been refused or has ended since this call passed its gate."""
    call.run.check(call.name)


def reuse_verdict(outer: ToolCall, name: str, args: Mapping[str, Any]) -> bool:
    """Whether `outer` was the gate of this very call, so that it needs no second one. It is true only once."""
    if outer.claimed or outer.name != name or not outer.is_for(args):
        return False
    outer.claimed = True
    return True
