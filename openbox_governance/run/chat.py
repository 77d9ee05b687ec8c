"""The turns that came before a run: prompts that were refused then, and tool results that no mask has seen.

The kernel saves nothing between turns. Our engine judges the earlier turns again at the start of each run, so the
next turn may arrive in any process.
"""

import hashlib
import itertools
import threading
from collections.abc import Iterable
from typing import Any

from ..protocol.additions import Wants
from ..protocol.redaction import masked_output
from ..protocol.values import to_json
from ..protocol.verdicts import Verdict
from .conversation import WITHHELD, EarlierTurns, History, Masks, key_of
from .placeholders import Placeholders

_MAX_REFUSED = 10_000
# Of earlier tool results. Even at six bytes a character, they fit in a request to our server.
_PRESCREEN_CHARACTERS = 1_500_000

Key = str | tuple[str, ...]


class RefusedPrompts:
    """Digests of the latest prompts that were refused, for a policy server that does not judge earlier turns."""

    def __init__(self) -> None:
        self._digests: dict[bytes, None] = {}
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._digests)

    def add(self, session_id: object, prompt: str) -> None:
        with self._lock:
            self._digests[_digest(session_id, prompt)] = None
            if len(self._digests) > _MAX_REFUSED:
                del self._digests[next(iter(self._digests))]

    def has(self, session_id: object, prompt: str) -> bool:
        return _digest(session_id, prompt) in self._digests


class ChatScreen:
    """Which earlier turns one run has had judged, and what came of it."""

    def __init__(self, masks: Masks) -> None:
        self._masks = masks
        # The last chat that was sent with a result behind each call as it stood, and that cannot change.
        self.whole: tuple[object, ...] = ()
        self._judged_prompts: set[tuple[str | None, str]] = set()
        self._scanned_results: set[object] = set()
        # The prompt and the model of the last model call. While they stay, the chat only grows by the run's own turns.
        self._last_call: tuple[str, str | None] | None = None
        self._is_just_resumed = False
        # Whether a model call of the run has passed its gate, even in an outage.
        self.has_begun = False
        self.has_tool_calls = False
        # Under reversible masks: a tool's error or result has gone into the chat with no verdict on it.
        self.has_unscreened_result = False

    def note_call(self, prompt: str, model: str | None) -> None:
        self._last_call, self._is_just_resumed = (prompt, model), False
        self.has_unscreened_result = False

    def note_resume(self, prompt: str) -> None:
        """The policy may have changed during the pause, so the next model call has the earlier turns judged again."""
        self._last_call, self._is_just_resumed = (prompt, None), True
        self.has_begun = True

    def has_unused_mask(self, prompt: str | None) -> bool:
        """Whether tools were called on a masked prompt that no model call sent. An ungoverned model may have had it."""
        is_modelless = self.has_tool_calls and not self.has_begun
        return is_modelless and prompt is not None and self._masks.apply(prompt) != prompt

    def unscreened(
        self, history: Iterable[Any], prompt: str, model: str | None, wants: Wants, *, is_prescreen: bool
    ) -> EarlierTurns:
        """What this model call must send along. Rules may read the model, so a new one has the prompts judged again."""
        is_new_prompt = self._last_call is None or self._last_call[0] != prompt
        needs_prompts = wants.earlier_prompts and (self._is_just_resumed or self._last_call != (prompt, model))
        if not isinstance(history, History):
            return EarlierTurns()
        needs_all = is_new_prompt or self.has_unscreened_result
        needs_results = wants.earlier_results and (self._is_just_resumed or needs_all or history.has_ungated_results)
        if not (needs_prompts or needs_results):
            return EarlierTurns()
        earlier, current = history.earlier_turns(), (prompt, self._masks.apply(prompt), WITHHELD)

        def unjudged(prompts: list[str]) -> list[str]:
            found = dict.fromkeys(prompts if needs_prompts else ())
            return [text for text in found if text not in current and (model, text) not in self._judged_prompts]

        def unscanned(results: list[Any]) -> dict[Key, Any]:
            found = {key_of(value): value for value in results if needs_results}
            return {key: value for key, value in found.items() if key not in self._scanned_results}

        # The results behind a resumed run's prompt are its own, and have had their verdicts.
        cut = len(earlier.results) if needs_all else earlier.results_before_prompt if self._is_just_resumed else 0
        old = unscanned(earlier.results[:cut])
        sent = [old[key] for key in (_newest_that_fit(list(old)) if is_prescreen else old)]
        rest = unscanned(earlier.results[cut:]) if history.has_ungated_results else {}
        own = [value for key, value in rest.items() if key not in old]
        return EarlierTurns(unjudged(earlier.answered), unjudged(earlier.unanswered), sent + own, own_results=len(own))

    def admit(self, sent: EarlierTurns, model: str | None, verdict: Verdict) -> None:
        """Add what the verdict says of these turns to the run's masks."""
        masked = verdict.additions.masked_results
        results = masked_output(sent.results, to_json(sent.results), {"output": masked}) if masked else sent.results
        for value, screened in zip(sent.results, results, strict=True):
            self._scanned_results.update((key_of(value), key_of(screened)))
            if screened is not value:
                self._masks.remember(value, screened)
                self._masks.covers_results = True
        # Until the model is known, the rules about models have not had their say.
        for text in () if verdict.additions.model_unjudged else (*sent.answered, *sent.unanswered):
            self._judged_prompts.update(((model, text), (model, self._masks.apply(text))))
        for text in verdict.additions.withheld or ():
            self._masks.remember(text, WITHHELD)

    def why_unfit(self, history: Iterable[Any], prompt: str, placeholders: Placeholders) -> str | None:
        """Why a model may not get this chat without a verdict, under reversible masks."""
        results = history.earlier_turns().results if isinstance(history, History) else []
        current = self._masks.apply(prompt)
        turns = [turn for turn in map(self._masks.apply, [*history, *results]) if turn != current]
        if turns and not self.has_begun:
            return "the chat's earlier turns may hold values that were restored, and only a verdict can mask them"
        if placeholders.are_revealed_by([current, *turns]):
            return "the chat holds a value that has a placeholder"
        return None

    def withhold_refused(self, history: Iterable[Any], prompt: str, refused: RefusedPrompts, session: object) -> None:
        """Withhold each unanswered prompt that this process saw refused."""
        if refused and isinstance(history, History) and self._last_call is None:
            for text in history.earlier_turns().unanswered:
                if text != prompt and refused.has(session, text):
                    self._masks.remember(text, WITHHELD)


def _newest_that_fit(keys: list[Key]) -> list[Key]:
    """A whole saved chat can be too large for one event. The model call sends the rest of what it really uses."""
    sizes = itertools.accumulate(len(key if isinstance(key, str) else key[0]) for key in reversed(keys))
    return keys[len(keys) - sum(size <= _PRESCREEN_CHARACTERS for size in sizes) :]


def _digest(session_id: object, prompt: str) -> bytes:
    return hashlib.sha256(ascii((session_id, prompt)).encode()).digest()
