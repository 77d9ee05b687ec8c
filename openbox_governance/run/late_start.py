"""An approved tool call that cannot start at once."""

from collections.abc import Awaitable

from ..errors import Blocked
from .approval import await_approval
from .tool_call import ToolCall


async def start_late(call: ToolCall, is_wanted: Awaitable[bool]) -> None:
    """Hold a call that has passed its gate. Raises unless `is_wanted` comes true and the approval still stands.

    Until this returns, the call counts as not started, so any ending is recorded as "not run".
    """
    assert call.verdict is not None
    call.started = False
    if not await is_wanted:
        raise Blocked(call.name, "it was approved, but its caller did not come back for it")
    # A freeze or a stop that came meanwhile shows in the answer to a poll.
    await await_approval(call.run, call.verdict, call.name, call.approved_as, can_pause=False)
    call.run.check(call.name)
    call.started = True
