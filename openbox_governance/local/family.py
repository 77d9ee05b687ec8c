"""What the judge keeps for a run and its sub-agents together."""

import threading
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field

from ..engine.evaluation import Evaluation
from ..engine.freezes import covers_tool
from ..engine.mirror import NO_STORE
from ..protocol.events import GovernanceEvent
from ..protocol.verdicts import Verdict
from .held_policy import Copy

# Stands for a freeze of which no verdict of the server's clears a run.
UNSETTLED = None


@dataclass(slots=True)
class Family:
    """A top-level run and its sub-agents."""

    # Reentrant, because the collector may end a run at any point.
    lock: threading.RLock = field(default_factory=threading.RLock)
    # For good: a run of it is halted, or the server may know of it what this process does not.
    is_left_to_server: bool = False
    # It was resumed, and may have been stopped while it was paused.
    awaits_server: bool = False
    # It was resumed, so the server may know of names in its context that this process has not seen.
    is_resumed: bool = False
    has_asked: bool = False
    # Every later event follows this one, so that the server judges each after the local verdicts before it.
    last_kept: tuple[Future[Verdict], ...] = ()
    # The gates that the server has, each with the freezes that an allow would clear.
    asked: dict[Future[Verdict], tuple[Evaluation, set[Hashable]]] = field(default_factory=dict)
    context_names: set[str] = field(default_factory=set)
    # Freezes, each with context values that the server has shown it not to cover.
    not_frozen: set[Hashable] = field(default_factory=set)

    def freezes_in_doubt(self, event: GovernanceEvent, copy: Copy, *, is_sub_agent: bool) -> set[Hashable]:
        """The freezes that may cover the event. The agent is not told which context values a freeze is for."""
        doubts: set[Hashable] = set()
        for freeze in copy.freezes:
            # A freeze without a tool has halted the runs that it covered, and the agent hears of those as stopped.
            may_have_names = self.is_resumed and freeze.tool is not None
            if not (may_have_names or self.context_names.issuperset(freeze.context)):
                continue
            if freeze.tool is not None:
                # A sub-agent is frozen with the tool that opened it.
                is_named = event.kind in ("tool", "operation") and covers_tool(freeze, str(event.name))
                doubts.update([UNSETTLED] if is_named or is_sub_agent else [])
            elif freeze.context and event.context.keys() >= set(freeze.context):
                doubts.add((freeze.id, *NO_STORE.context_tags({name: event.context[name] for name in freeze.context})))
            else:
                doubts.add(UNSETTLED)
        return doubts - self.not_frozen
