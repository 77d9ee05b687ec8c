"""Where a value came from: noting what the user and the tools said, and looking a value up in it for `vouched`."""

import functools
from dataclasses import dataclass, field

from ..policy import Policy
from ..policy.layers import Layer, layers_of
from ..policy.wording import SPACE, words
from ..protocol.events import GovernanceEvent
from ..protocol.values import texts_in
from ..store import Store, Transaction, provenance
from ..store.provenance import SeenText
from ..store.runs import Run
from . import redaction

TRUSTED = "trusted"
# Other results are noted only to tell an approver where a value came from, so the start of a long one will do.
_MAX_UNTRUSTED_CHARACTERS = 200_000
_MAX_ORIGINS = 10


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
    _lookup: provenance.Lookup | None = None

    def note(self, policy: Policy, event: GovernanceEvent, args: object) -> None:
        """Called for an event that has been allowed. `args` are those of the call that a result answers."""
        for layer in layers_of(policy):
            if layer.policy.vouches:
                self._note_for(layer, policy, event, args)

    def _note_for(self, layer: Layer, policy: Policy, event: GovernanceEvent, args: object) -> None:
        hashed = functools.partial(_hashed, self.store, layer.name)
        if event.kind == "prompt" and self._is_the_users(event):
            seen = SeenText(None, True, hashed(event.prompt), "")
        elif event.kind == "tool_result" and event.output is not None:
            trusted = event.status == "completed" and TRUSTED in layer.policy.labels(str(event.name))
            said = hashed(event.output, None if trusted else _MAX_UNTRUSTED_CHARACTERS)
            seen = SeenText(redaction.mask(policy, str(event.name)), trusted, said, hashed(args))
        else:
            return
        provenance.add(self.tx, self.run.run_id, self.run.root_id, self.session, seen)
        self._answers, self._lookup = {}, None

    def vouches_for(self, text: str, layer: str = "") -> bool:
        if (text, layer) not in self._answers:
            self._answers[text, layer] = self._look_up(text, layer)
        return self._answers[text, layer]

    def sentences(self, masked_by: Policy | None = None) -> list[str]:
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
        lookup = self._lookup = self._lookup or provenance.Lookup(self.tx, self.run.root_id, self.session)
        wanted = _hashed(self.store, layer, text)
        if wanted and lookup.is_in_trusted(wanted):
            return True
        if len(self.unvouched) < _MAX_ORIGINS and all(each.value != text for each in self.unvouched):
            first = lookup.first_untrusted(wanted) if wanted else None
            self.unvouched.append(UnvouchedValue(text, first.source if first else None))
        return False

    def _is_the_users(self, prompt: GovernanceEvent) -> bool:
        """A sub-agent's prompt may be a model's words, unless no model has spoken yet."""
        in_tool, root = prompt.additions.in_tool, self.root
        unheard = not (root.tool_calls or root.tokens or root.cost_usd or root.unpriced_calls)
        return not in_tool and (self.run.depth == 0 or (unheard and in_tool is False))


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
