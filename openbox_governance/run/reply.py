"""What a model answered, as an adapter reports it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..protocol.events import Usage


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
