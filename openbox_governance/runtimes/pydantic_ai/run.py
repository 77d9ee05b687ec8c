"""What the gates need of the run that they serve."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

from pydantic_ai import RunContext

from ...governance import Governance


class Run(Protocol):
    governance: Governance
    # Set when the agent was given the same Governance twice, and the inner one does the gating.
    is_spare: bool

    def bound(self) -> AbstractContextManager[None]: ...

    def found_tools(self, ctx: RunContext[Any], names: list[str]) -> None: ...
