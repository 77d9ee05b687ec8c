"""A runtime's messages as the prompt and history that the kernel screens, and back with their masks applied."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from ...governance import Governance
from ...run.conversation import History
from ...run.model_call import ModelCall
from ...run.pause import PausableScope

M = TypeVar("M")


class MessageFormat(ABC, Generic[M]):
    """An adapter says how to read and rebuild one message. The other methods work on a whole chat."""

    # Whether a run may skip the messages that it has read and that have not changed. It needs `mutable_in`.
    is_cached = True

    @abstractmethod
    def prompt_in(self, message: M) -> str:
        """The text, if a user wrote this message. Otherwise the empty string."""

    @abstractmethod
    def values_of(self, message: M) -> list[Any]:
        """The text and data to screen."""

    @abstractmethod
    def with_values(self, message: M, values: list[Any]) -> M:
        """A copy of the message that holds these in the place of `values_of(message)`."""

    def mutable_in(self, message: M) -> list[Any]:
        """The objects that `values_of` reads and that their owner could change in place."""
        return [message]

    def prompt(self, messages: Sequence[M]) -> str:
        """The latest text that a user wrote."""
        return next(filter(None, map(self.prompt_in, reversed(messages))), "")

    def run_scope(
        self,
        governance: Governance,
        messages: Sequence[M],
        *,
        model: str | None,
        agent_name: str | None = None,
        can_pause: bool = False,
        prompt: str | None = None,
    ) -> PausableScope:
        """The run that answers this chat. Give `prompt` if it is not the latest user message."""
        prompt = self.prompt(messages) if prompt is None else prompt
        history = self._history(messages)
        return governance.run_scope(prompt, model=model, agent_name=agent_name, history=history, can_pause=can_pause)

    def model_call(
        self, governance: Governance, messages: Sequence[M], *, model: str | None, prompt: str | None = None
    ) -> ModelCall:
        """The model call that sends this chat. Give `prompt` if it is not the latest user message."""
        prompt = self.prompt(messages) if prompt is None else prompt
        return governance.model_call(prompt, model=model, history=self._history(messages))

    def masked(self, messages: Sequence[M], scope: ModelCall | PausableScope) -> list[M]:
        """The chat with every mask of the open scope's run applied. A message that needs none is the same object."""
        masks = scope.run.masks
        if not masks:
            return list(messages)
        if isinstance(history := self._history(messages), History):
            return list(masks.turns(history, self.with_values))
        masked = []
        for message in messages:
            before = self.values_of(message)
            after = list(map(masks.apply, before))
            is_same = all(new is old for new, old in zip(after, before, strict=True))
            masked.append(message if is_same else self.with_values(message, after))
        return masked

    def note_unanswered(self, scope: PausableScope, call_ids: list[str]) -> None:
        """Name the calls in the chat that have no result, so that one which a paused run holds is not made twice."""
        scope.run.pausing.unanswered = call_ids

    def _history(self, messages: Sequence[M]) -> Iterable[Any]:
        history = History(tuple(messages), self.values_of, self.mutable_in)
        return history if self.is_cached else list(history)
