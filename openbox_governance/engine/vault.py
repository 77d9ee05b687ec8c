"""The values behind a run's placeholders: whose they are, the masks that know them, and when they go."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from ..policy import Policy, Unscannable
from ..policy.redaction import Redactor
from ..policy.redaction.issued import Issued
from ..policy.redaction.placeholders import with_texts
from ..policy.redaction.restores import ISSUING_PLACES, Restores
from ..policy.redaction.reversing import BadPlaceholder, Restorer, ReversibleRedactor
from ..protocol.events import GovernanceEvent
from ..protocol.recording import content_of, structural_texts
from ..protocol.values import JsonObject
from ..store import Store, Transaction, placeholders, runs
from ..store.database import again_after_deadlock
from ..store.placeholders import Kept, Member
from ..store.runs import Run

_SWEPT_AT_ONCE = 100


class Vault:
    """A policy's masks over one scope's values, as they were read for one event. It changes only in memory."""

    def __init__(
        self, policy: Policy, kept: Iterable[Kept], spared: Container[str] = (), *, may_issue: bool = False
    ) -> None:
        self._policy, self._spared, self._may_issue = policy, spared, may_issue
        self._kept = {each.name: each for each in kept}
        self.issued = Issued({name: each.value for name, each in self._kept.items()})
        self.unseen = {name for name, each in self._kept.items() if each.held_by is not None}
        self._redactors: dict[str, ReversibleRedactor] = {}

    def redactor(self, place: str) -> ReversibleRedactor | None:
        """On the way to the model and to the record there is always one, so that an issued value is masked again."""
        policy, issues = self._policy, place in ISSUING_PLACES
        if place not in self._redactors and (issues or place == "record" or policy.redactor(place)):
            issuing = policy.restores if issues and self._may_issue else None
            self._redactors[place] = self._over(policy.redactor(place), issuing)
        return self._redactors.get(place)

    def issue_again(self, earlier_turns: object) -> None:
        """An earlier run's replies hold values that were restored for the reader, and that this scope may not know."""
        restores = self._policy.restores
        kinds = [kind for entry in restores.entries for kind in entry.kinds if kind.label in restores.in_reply]
        if earlier_turns and kinds and self._may_issue:
            self._over(Redactor(kinds), restores).mask(earlier_turns)

    def restorer(self) -> Restorer:
        return Restorer(self._policy.restores, self.issued, self.unseen)

    def would_restore(self, tool: str, args: JsonObject) -> bool:
        """Whether a gate would change these arguments, or refuse a placeholder in them."""
        try:
            return self.restorer().in_arguments(tool, args) is not args
        except (BadPlaceholder, Unscannable):
            return True

    @property
    def shown(self) -> set[str]:
        """The placeholders that have been written for the model."""
        return {name for place in ISSUING_PLACES if (each := self._redactors.get(place)) for name in each.written}

    def shown_without(self, withheld: Container[str], model_call: GovernanceEvent) -> set[str]:
        """As `shown`, for a model that does not get these earlier prompts."""
        sent = with_texts(content_of(model_call), lambda text: "" if text in withheld else text)
        redactor = self._over(self._policy.redactor("prompt"), None)
        redactor.mask([sent, model_call.additions.earlier_results])
        return redactor.written

    def take(self, names: Iterable[str]) -> None:
        """Keep these names from ever standing for a value, unless they do already."""
        for name in names:
            self.issued.values.setdefault(name, None)

    def give_up(self, names: Container[str], run_id: str) -> None:
        """Let those that this run issued stand for nothing. Call it before any masking."""
        lost = {name: None for name, each in self._kept.items() if name in names and each.run_id == run_id}
        if lost:
            self.issued = Issued(self.issued.values | lost)

    def changes(self, run_id: str, shown: Container[str], held_by: str | None) -> list[Kept]:
        """What there is to save, once it is known whether the model gets what was masked for it."""
        changed = []
        for name, value in self.issued.values.items():
            if (old := self._kept.get(name)) is None:
                changed.append(Kept(name, value, run_id, None if not value else held_by if name in shown else ""))
            elif old.value != value:
                changed.append(replace(old, value=value))
            elif name in shown and old.held_by not in (None, held_by) and held_by != "":
                changed.append(replace(old, held_by=held_by))
        return changed

    def _over(self, plain: Redactor | None, issuing: Restores | None) -> ReversibleRedactor:
        every = record.kinds if (record := self._policy.redactor("record")) else ()
        return ReversibleRedactor(plain, every, self.issued, issuing, self._spared)


@dataclass(frozen=True, slots=True)
class Standing:
    """All that an event's masks depend on in the store. While it is the same, so are they."""

    place: Member
    version: str | None
    # No model or tool has been called yet, so nothing that the event holds can have come from one.
    is_opening: bool


def standing_of(tx: Transaction, place: Member, event: GovernanceEvent) -> Standing:
    top = runs.find(tx, place.top_id) if event.kind in ("prompt", "model") else None
    is_opening = top is not None and not top.tool_calls and top.model_calls <= bool(event.additions.replaces)
    return Standing(place, placeholders.version(tx, place.scope), is_opening)


def locked_place(store: Store, tx: Transaction, policy: Policy, run: Run, event: GovernanceEvent) -> Member:
    """A run's first event fixes its scope, so that a placeholder never changes its meaning within the run."""
    known = placeholders.member(tx, run.run_id)
    place = known or _first_place(store, tx, run, event)
    placeholders.lock(tx, place.scope)
    if known is None and run.ended_at is None:
        is_alone = place.scope == placeholders.of_run_alone(run.root_id)
        placeholders.join(tx, run.run_id, place, 0 if is_alone else policy.restores.keep)
    return place


def _first_place(store: Store, tx: Transaction, run: Run, event: GovernanceEvent) -> Member:
    session_id = event.context.get("session_id")
    above = placeholders.member(tx, run.parent_id) if run.parent_id else None
    # A sub-agent's prompt holds its parent's placeholders. A run that only encloses several chats lends them none.
    if above and (session_id is None or event.additions.parent_activity_id or event.additions.in_tool):
        return above
    if session_id is None:
        return Member(placeholders.of_run_alone(run.root_id), run.run_id)
    scope = store.tag("placeholders", run.owner, run.identity, str(session_id))
    return above if above and above.scope == scope else Member(scope, run.run_id)


def masks_of(tx: Transaction, policy: Policy, run_id: str, event: GovernanceEvent | None = None) -> Policy | Vault:
    """What masks this run's text for the record. It issues nothing."""
    if not policy.restores:
        return policy
    place = placeholders.member(tx, run_id)
    return Vault(policy, placeholders.of_scope(tx, place.scope) if place else (), structural_texts(event))


def drop_expired(store: Store, *, is_thorough: bool = True) -> None:
    """Delete the values whose `keep` has passed. Unless it `is_thorough`, a long backlog is left for later."""

    @again_after_deadlock
    def drop(scopes: list[str]) -> None:
        with store.write() as tx:
            for scope in sorted(scopes):
                placeholders.lock(tx, scope)
                placeholders.drop_if_expired(tx, scope)

    while True:
        with store.read() as tx:
            scopes = placeholders.expired(tx, _SWEPT_AT_ONCE)
        if scopes:
            drop(scopes)
            store.forget()
        if len(scopes) < _SWEPT_AT_ONCE or not is_thorough:
            return
