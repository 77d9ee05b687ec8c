"""Where a value came from: noting what the user and the tools said, and looking a value up in it."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..policy import Policy
from ..policy.wording import SPACE, texts_in, words
from ..store import Store, provenance
from ..store.provenance import SeenText
from . import redaction
from .incoming import Incoming

if TYPE_CHECKING:
    from .facts import RunFacts

TRUSTED = "trusted"
# Other results are noted only to tell an approver where a value came from, so the start of a long one will do.
_MAX_UNTRUSTED_CHARACTERS = 200_000
_MAX_ORIGINS = 10


@dataclass(frozen=True, slots=True)
class UnvouchedValue:
    """A value that nothing vouches for. `source` is the tool whose result first held it, if any did."""

    value: str
    source: str | None


def note(family: "RunFacts", policy: Policy, incoming: Incoming, args: Any) -> None:
    """Called for an event that has been allowed. `args` are those of the call that a result answers."""
    store, run = family.store, family.run
    if incoming.kind == "prompt" and _is_the_users(family, incoming):
        seen = SeenText(None, True, _hashed(store, incoming.prompt), "")
    elif incoming.kind == "tool_result" and incoming.output is not None:
        succeeded = incoming.event.get("status") in (None, "completed")
        trusted = succeeded and TRUSTED in policy.labels(str(incoming.name))
        said = _hashed(store, incoming.output, None if trusted else _MAX_UNTRUSTED_CHARACTERS)
        seen = SeenText(redaction.mask(policy, str(incoming.name)), trusted, said, _hashed(store, args))
    else:
        return
    provenance.add(family.tx, run.run_id, run.root_id, family.session, seen)


def look_up(family: "RunFacts", text: str) -> UnvouchedValue | None:
    """None when the text is vouched for."""
    wanted = _hashed(family.store, text)
    found = provenance.holding(family.tx, family.run.root_id, family.session, wanted) if wanted else ()
    # A tool that repeats its arguments repeats the model, and the model vouches for nothing.
    own = [seen for seen in found if wanted not in seen.asked]
    return None if any(seen.trusted for seen in own) else UnvouchedValue(text, own[0].source if own else None)


def sentences(origins: list[UnvouchedValue], masked_by: Policy | None = None) -> list[str]:
    """For a person. The record's are masked, and an approver's are not."""
    told = []
    for origin in origins[:_MAX_ORIGINS]:
        value = repr((redaction.mask(masked_by, origin.value) if masked_by else origin.value)[:200])
        if origin.source is None:
            told.append(f"{value} came from the model: it is in no prompt and no result.")
        else:
            told.append(f"{value} came from {origin.source}, not from the user.")
    return told


def _is_the_users(family: "RunFacts", incoming: Incoming) -> bool:
    """A sub-agent's prompt may be a model's words, unless no model has spoken yet."""
    if incoming.metadata.get("in_tool"):
        return False
    root = family.root
    unheard = not (root.tool_calls or root.tokens or root.cost_usd or root.unpriced_calls)
    return family.run.depth == 0 or (unheard and incoming.metadata.get("in_tool") is False)


def _hashed(store: Store, data: Any, limit: int | None = None) -> str:
    """One text holds another's words exactly when its hashed form holds the other's."""

    @functools.cache
    def of(word: str) -> str:
        return word if word == SPACE else f"<{store.tag('word', word)[:12]}>"

    parts = []
    for text in texts_in(data):
        if limit is not None:
            text, limit = text[:limit], max(limit - len(text), 0)
        parts.append("".join(map(of, words(text))))
    return "|".join(filter(None, parts))
