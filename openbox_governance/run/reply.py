"""What a model answered, as an adapter reports it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..protocol.events import Usage

NO_USAGE = (
    "A call to {model} did not report all its tokens, so the policy's budgets and rules cannot count them. "
    "Have the provider report usage, and read streams to their end."
)


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model answered. `data` holds the structured parts. Cached tokens are among `input_tokens`.

    `call_ids` has the runtime's id of each tool call in the reply. A runtime that can pause should give them.
    """

    text: str = ""
    data: Sequence[Any] = ()
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cost_usd: float | None = None
    cached_input_tokens: int | None = None
    call_ids: Sequence[str] = ()

    @property
    def usage(self) -> Usage:
        total = self.total_tokens
        if total is None and (self.input_tokens or self.output_tokens):
            total = (self.input_tokens or 0) + (self.output_tokens or 0)
        return Usage(self.input_tokens, self.output_tokens, total, self.cost_usd, self.cached_input_tokens or None)

    @property
    def has_tokens(self) -> bool:
        return bool(self.input_tokens or self.output_tokens or self.total_tokens)


class ReplyField:
    """A model call's `reply`. A wrong type is refused where it is set, while the call can still record the failure."""

    def __get__(self, call: Any, owner: type | None = None) -> Reply:
        reply: Reply = call._reply
        return reply

    def __set__(self, call: Any, value: Reply) -> None:
        if not isinstance(value, Reply):
            raise TypeError(
                f"A model call's reply must be a Reply, and this is of type {type(value).__name__}. "
                "Import Reply from openbox_governance.runtimes, and set call.reply = Reply(text)."
            )
        call._reply = value
