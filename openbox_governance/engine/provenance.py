"""Where a value came from: noting what the user and the tools said, and looking a value up in it for `vouched`."""

import functools
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..deadlines import before_waiting
from ..policy import Policy
from ..policy.layers import layers_of
from ..policy.wording import SPACE, words
from ..protocol.events import GovernanceEvent
from ..protocol.values import texts_in
from ..store import Store, Transaction, provenance, runs
from ..store.provenance import SeenText, TextIndex
from ..store.provenance_lookup import Lookup
from ..store.runs import Run
from . import redaction

TRUSTED = "trusted"
# Other results are noted only to tell an approver where a value came from, so the start of a long one will do.
_MAX_UNTRUSTED_CHARACTERS = 200_000
_MAX_ORIGINS = 10
# Hashing this much takes a few milliseconds. More counts as a wait, so it is not done on an event loop.
_QUICK_CHARACTERS = 20_000
# Between two steps of a long deletion, for the writers that wait. SQLite's look again at least this often.
_PAUSE_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class HashedText:
    """What an event says, as one file of the policy will note it. `lacks_args` if they must come from the record."""

    layer: str
    seen: SeenText
    index: TextIndex
    lacks_args: bool


@dataclass(frozen=True, slots=True)
class UnvouchedValue:
    """A value that nothing vouches for. `source` is the tool whose result first held it, if any did."""

    value: str
    source: str | None


@dataclass(slots=True)
class Provenance:
    """What a run, the run at its top and its session have seen, inside one transaction."""

    store: Store
    tx: Transaction
    run: Run
    root: Run
    session: str | None
    # The first values that a rule has asked about, and that nothing vouches for.
    unvouched: list[UnvouchedValue] = field(default_factory=list)
    _answers: dict[tuple[str, str], bool] = field(default_factory=dict)
    _lookup: Lookup | None = None

    def note(self, event: GovernanceEvent, texts: list[HashedText], whole_args: Callable[[], object]) -> None:
        """Called for an event that has been allowed. `whole_args` gives a result's arguments, or None if unknown."""
        if event.kind == "prompt" and not self._is_the_users(event):
            return
        for text in texts:
            seen, index = text.seen, text.index
            if text.lacks_args and (args := whole_args()) is not None:
                seen = replace(seen, asked=_hashed(self.store, text.layer, args))
            elif text.lacks_args and seen.trusted:
                # Any of its words may be the model's own, which the tool only repeated.
                seen = replace(seen, trusted=False)
                index = TextIndex.of(seen)
            provenance.add(self.tx, self.run.run_id, self.run.root_id, self.session, seen, index)
            self._answers, self._lookup = {}, None

    def vouches_for(self, text: str, layer: str = "") -> bool:
        if (text, layer) not in self._answers:
            self._answers[text, layer] = self._look_up(text, layer)
        return self._answers[text, layer]

    def sentences(self, masked_by: redaction.Masks | None = None) -> list[str]:
        """Where each unvouched value came from. The record's sentences are masked, and an approver's are not."""
        told = []
        for each in self.unvouched:
            value = repr((redaction.mask(masked_by, each.value) if masked_by else each.value)[:200])
            if each.source is None:
                told.append(f"{value} came from the model: it is in no prompt and no result.")
            else:
                told.append(f"{value} came from {each.source}, not from the user.")
        return told

    def _look_up(self, text: str, layer: str) -> bool:
        lookup = self._lookup = self._lookup or Lookup(self.tx, self.run.root_id, self.session)
        wanted = _hashed(self.store, layer, text)
        if wanted and lookup.is_in_trusted(wanted):
            return True
        if len(self.unvouched) < _MAX_ORIGINS and all(each.value != text for each in self.unvouched):
            first = lookup.first_untrusted(wanted) if wanted else None
            self.unvouched.append(UnvouchedValue(text, first.source if first else None))
        return False

    def _is_the_users(self, prompt: GovernanceEvent) -> bool:
        """A sub-agent's prompt may be a model's words, unless no model has spoken yet.

        After an outage that cannot be told, since a model's reply may still be on its way.
        """
        in_tool, root = prompt.additions.in_tool, self.root
        unheard = not (root.tool_calls or root.tokens or root.cost_usd or root.unpriced_calls)
        return not in_tool and (self.run.depth == 0 or (unheard and in_tool is False and not prompt.additions.late))


def hash_texts(store: Store, policy: Policy, event: GovernanceEvent) -> list[HashedText]:
    """The long part of noting a prompt or a result, which needs no transaction."""
    is_prompt, args, texts = event.kind == "prompt", event.additions.args, []
    if not is_prompt and (event.kind != "tool_result" or event.output is None):
        return []
    said = event.prompt if is_prompt else event.output
    if any(size > _QUICK_CHARACTERS for size in itertools.accumulate(map(len, texts_in(said)))):
        before_waiting(0)
    for layer in layers_of(policy):
        if not layer.policy.vouches:
            continue
        hashed = functools.partial(_hashed, store, layer.name)
        if is_prompt:
            seen = SeenText(None, True, hashed(said), "")
        else:
            trusted = event.status == "completed" and TRUSTED in layer.policy.labels(str(event.name))
            kept = hashed(said, None if trusted else _MAX_UNTRUSTED_CHARACTERS)
            seen = SeenText(redaction.mask(policy, str(event.name)), trusted, kept, hashed(args))
        texts.append(HashedText(layer.name, seen, TextIndex.of(seen), not is_prompt and args is None))
    return texts


def drop_ahead_of_ending(store: Store, run_id: str, owner: str) -> None:
    """Delete most of what a run has read in short transactions, so that the one which ends the run is short too.

    If the ending then fails, the run has less that vouches, and what is left goes whenever it does end.
    """
    with store.read() as tx:
        if not provenance.is_much_unshared(tx, run_id):
            return
    before_waiting(0)
    while True:
        with store.write() as tx:
            run = runs.find_locked(tx, run_id)
            if run is None or run.owner != owner or not provenance.drop_some_unshared(tx, run_id):
                return
        time.sleep(_PAUSE_SECONDS)


def _hashed(store: Store, layer: str, data: object, limit: int | None = None) -> str:
    """One text holds another's words exactly when its hashed form holds the other's.

    Each file of a layered policy has hashes of its own, so that none finds what only another trusts.
    """
    kind = f"word of {layer}" if layer else "word"

    @functools.cache
    def of(word: str) -> str:
        return word if word == SPACE else f"<{store.tag(kind, word)[:12]}>"

    parts = []
    for text in texts_in(data):
        if limit is not None:
            text, limit = text[:limit], max(limit - len(text), 0)
        parts.append("".join(map(of, words(text))))
    return "|".join(filter(None, parts))
