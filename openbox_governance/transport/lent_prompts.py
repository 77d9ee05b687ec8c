"""Leaves the run's prompt out of a gate's request while the server says that no rule reads it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from ..protocol.events import GovernanceEvent
from ..protocol.verdicts import Verdict

_MOST_NAMES = 1024


class LentPrompts:
    """The queued event keeps its prompt, so it can be sent again whole, or late."""

    def __init__(self) -> None:
        self._is_unread = False
        # The tools for which the server has asked for it all the same, as it does when a rule asks for approval.
        self._needed_for: set[str | None] = set()

    async def evaluate(self, event: GovernanceEvent, send: Callable[[GovernanceEvent], Awaitable[Verdict]]) -> Verdict:
        sent = self._shortened(event)
        verdict = self._hear(event, await send(sent))
        return self._hear(event, await send(event)) if verdict.additions.needs_prompt and sent is not event else verdict

    async def evaluate_batch(
        self, events: Sequence[GovernanceEvent], send: Callable[[list[GovernanceEvent]], Awaitable[list[Verdict]]]
    ) -> list[Verdict]:
        """Only the last is shortened, since nothing may overtake an event that has to be sent again."""
        verdicts = await send([*events[:-1], self._shortened(events[-1])])
        for event, verdict in zip(events, verdicts, strict=False):
            self._hear(event, verdict)
        # What a batch leaves unanswered is then sent alone.
        return verdicts[:-1] if verdicts and verdicts[-1].additions.needs_prompt else verdicts

    def _shortened(self, event: GovernanceEvent) -> GovernanceEvent:
        given = event.additions
        if not (self._is_unread and given.prompt) or event.name in self._needed_for:
            return event
        # These must be taken at the first attempt: they have happened already, or they use something up.
        if given.late or given.local_policy or given.claim or given.resumes:
            return event
        return replace(event, additions=replace(given, prompt=None, prompt_left_out=True))

    def _hear(self, event: GovernanceEvent, verdict: Verdict) -> Verdict:
        if (wants := verdict.additions.wants) is not None:
            self._is_unread = wants.prompt_unread
            if verdict.additions.needs_prompt and wants.prompt_unread and len(self._needed_for) < _MOST_NAMES:
                self._needed_for.add(event.name)
        elif verdict.kind != "halt":  # not our server, which leaves its wants only out of a halt
            self._is_unread = False
        return verdict
