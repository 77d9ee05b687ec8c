"""A runtime's chat as the values that the kernel screens, and back: masked, and with a result for each tool call."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from ...governance import Governance
from ...run.conversation import EarlierTurns, History
from ...run.model_call import ModelCall
from ...run.pause import PausableScope
from ...run.state import RunState

M = TypeVar("M")

# It does not say "refused": a call that ran beside a refused one can have lost its result too.
NO_RESULT = (
    "This call has no result. Its turn ended first, because a call was refused, was waiting for approval or was "
    "interrupted. Do not assume that it ran, or that it did not."
)


class WithheldPrompts(Generic[M]):
    """The prompts that a run's hooks see as notices, to be put back in the chat that the run hands on.

    `shown` and `kept` are one chat, masked with and without withholding.
    """

    def __init__(self, shown: Sequence[M] = (), kept: Sequence[M] = ()) -> None:
        pairs = list(zip(shown, kept, strict=True))
        notices = [notice for notice, prompt in pairs if notice is not prompt and notice != prompt]
        self._pairs = [pair for pair in pairs if pair[0] in notices]

    def put_back(self, messages: Sequence[M]) -> list[M]:
        """Equal notices are told apart by their order, so they stay if a hook has dropped or added one of them."""
        chat = list(messages)
        for notice, _ in self._pairs:
            places = [index for index, each in enumerate(chat) if each == notice]
            prompts = [prompt for each, prompt in self._pairs if each == notice]
            if len(places) == len(prompts):
                for index, prompt in zip(places, prompts, strict=True):
                    chat[index] = prompt
        return chat


class MessageFormat(ABC, Generic[M]):
    """An adapter says how to read and rebuild one message. The other methods work on a whole chat."""

    # Whether a run may skip the messages that it has read and that have not changed. It needs `mutable_in`.
    is_cached = True
    # Whether each call of a reply is a message of its own, so that calls in a row share one place for results.
    is_itemized = False
    # Whether the application can write or change a result behind its gate. Each is then masked again as it is sent.
    has_ungated_results = False

    @abstractmethod
    def prompts_in(self, message: M) -> list[str]:
        """The texts that a user wrote. Each must be among `values_of(message)`."""

    @abstractmethod
    def is_reply(self, message: M) -> bool:
        """Whether it is the model's."""

    @abstractmethod
    def values_of(self, message: M) -> list[Any]:
        """The text and data that a user or the model wrote."""

    @abstractmethod
    def with_values(self, message: M, values: list[Any]) -> M:
        """A copy that holds these in the place of `values_of(message)`. `WITHHELD` text also drops its attachments."""

    @abstractmethod
    def results_of(self, message: M) -> list[Any]:
        """The text and data that tools returned."""

    @abstractmethod
    def with_results(self, message: M, results: list[Any]) -> M:
        """A copy that holds these in the place of `results_of(message)`."""

    def mutable_in(self, message: M) -> list[Any]:
        """The objects that `values_of` reads and that their owner could change in place."""
        return [message]

    def calls_in(self, message: M) -> list[str]:
        """The ids of its tool calls. Leave out this method and the next three if the runtime adds missing results."""
        return []

    def call_answered_by(self, message: M) -> str | None:
        """The id of the call, if the message is a tool's result."""
        return None

    def has_fixed_calls(self, message: M) -> bool:
        """Whether the two methods above will always answer alike for this object, so that a long run may skip it."""
        return False

    def error_result(self, reply: M, call_id: str, text: str) -> M:
        """The message that says that this call of `reply` failed."""
        raise NotImplementedError

    def prompt(self, messages: Sequence[M]) -> str:
        """The latest text that a user wrote."""
        written = filter(None, map(self.prompts_in, reversed(messages)))
        return next((text for texts in written for text in reversed(texts) if text), "")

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

    def masked(
        self, messages: Sequence[M], scope: ModelCall | PausableScope | RunState, *, withholding: bool = True
    ) -> list[M]:
        """The chat with every mask of the open scope's run applied. A message that needs none is the same object.

        Pass `withholding=False` for a chat that is saved, and that no model reads. A withheld prompt then keeps its
        text, provided that a later turn can judge it again.
        """
        run = scope if isinstance(scope, RunState) else scope.run
        masks = run.masks
        if not masks:
            return list(messages)
        # Another policy server does not judge earlier turns, so only the notice protects the next process.
        if withholding or not run.wants.notes:
            masked = masks.turns(self._history(messages), self.with_values)
        else:
            masked = tuple(masks.turn(m, self.values_of(m), self.with_values, withholding=False) for m in messages)
        if not masks.covers_results:
            return list(masked)
        return [masks.turn(each, self.results_of(each), self.with_results) for each in masked]

    def withheld(self, messages: Sequence[M], scope: PausableScope) -> WithheldPrompts[M]:
        """The prompts in whose place `masked` puts a notice."""
        return WithheldPrompts(self.masked(messages, scope), self.masked(messages, scope, withholding=False))

    def outgoing(self, messages: Sequence[M], call: ModelCall) -> list[M]:
        """The chat as the model is to get it: masked, and with a result behind each call."""
        masked, whole = self.masked(messages, call), call.run.chat.whole
        skipped = len(whole) if _starts_with(masked, whole) else 0
        rest = masked[skipped:]
        completed = self.completed(rest)
        if _starts_with(rest, completed) and all(map(self.has_fixed_calls, rest)):
            call.run.chat.whole = tuple(masked)
        return masked[:skipped] + completed

    def completed(self, messages: Sequence[M]) -> list[M]:
        """The chat with each call's result before the next prompt, which providers insist on.

        A call that has no result gets `NO_RESULT`. A result that came after a later prompt moves up to its call.
        """
        chat: list[list[M]] = []
        # For each call that has no result yet: its message, the list that takes the result, and the prompts before it.
        waiting: dict[str, tuple[M, list[M], int]] = {}
        prompts, was_call = 0, False
        for message in messages:
            calls = self.calls_in(message)
            if (call_id := self.call_answered_by(message)) is not None and call_id in waiting:
                _, behind, earlier = waiting.pop(call_id)
                (behind if earlier < prompts else chat[-1]).append(message)
            elif calls and was_call and self.is_itemized:
                chat[-1].append(message)
            else:
                chat.append([message])
                prompts += bool(waiting and self.prompts_in(message))
            for call_id in dict.fromkeys(calls):
                if call_id in waiting:  # some providers use the same ids in every reply
                    reply, behind, _ = waiting[call_id]
                    behind.append(self.error_result(reply, call_id, NO_RESULT))
                waiting[call_id] = message, chat[-1], prompts
            was_call = bool(calls)
        for call_id, (reply, behind, _) in waiting.items():
            behind.append(self.error_result(reply, call_id, NO_RESULT))
        return [message for group in chat for message in group]

    def note_unanswered(self, scope: PausableScope, call_ids: list[str]) -> None:
        """Name the calls in the chat that have no result, so that one which a paused run holds is not made twice."""
        scope.run.pausing.unanswered = call_ids

    def _history(self, messages: Sequence[M]) -> History:
        turns, mutable_in = tuple(messages), self.mutable_in if self.is_cached else None
        return History(turns, self.values_of, mutable_in, lambda: self._earlier(turns), self.has_ungated_results)

    def _earlier(self, messages: Sequence[M]) -> EarlierTurns:
        earlier, before_prompt = EarlierTurns(), 0
        latest: str | None = None
        for message in messages:
            if latest is not None and self.is_reply(message):
                earlier.answered.append(latest)
                latest = None
            for text in filter(None, self.prompts_in(message)):
                if latest is not None:
                    earlier.unanswered.append(latest)
                latest, before_prompt = text, len(earlier.results)
            earlier.results.extend(self.results_of(message))
        if latest is not None:
            earlier.unanswered.append(latest)
        return replace(earlier, results_before_prompt=before_prompt)


def _starts_with(messages: Sequence[object], start: Sequence[object]) -> bool:
    return len(start) <= len(messages) and all(map(operator.is_, messages, start))
