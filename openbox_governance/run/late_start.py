"""An approved tool call that may start only while its caller is there for it."""

from collections.abc import Awaitable, Callable

from ..errors import Blocked
from .approval import await_approval
from .tool_call import ToolCall

IsWanted = Callable[[], Awaitable[bool]]


def hold_approval(call: ToolCall, is_wanted: IsWanted) -> None:
    """Keep an approval unused until `is_wanted` comes true, so that the policy of that moment judges the call.

    Call it before the gate. Only our engine can keep an approval. For any other server there is `start_late`.
    """
    call.before_second_gate = lambda: _require(call, is_wanted)


async def start_late(call: ToolCall, is_wanted: IsWanted) -> None:
    """Hold a call that has passed its gate. Raises unless `is_wanted` comes true and the approval still stands.

    Until this returns, the call counts as not started, so any ending is recorded as "not run".
    """
    assert call.verdict is not None
    call.started = False
    await _require(call, is_wanted)
    # A stop, or a yes that was taken back, shows in the answer to a poll.
    await await_approval(call.run, call.verdict, call.name, call.approved_as, can_pause=False)
    call.run.check(call.name)
    call.started = True


async def _require(call: ToolCall, is_wanted: IsWanted) -> None:
    if not await is_wanted():
        raise Blocked(call.name, "it was approved, but its caller did not come back for it")
