"""What is worked out for an event before its transaction, so that a long scan keeps no other writer waiting."""

from dataclasses import dataclass, replace

from ..policy import Policy
from ..protocol.events import GovernanceEvent
from ..protocol.reading import attempt_key
from ..protocol.verdicts import Verdict
from ..store import Store, Transaction, placeholders
from ..store.placeholders import Kept
from ..store.runs import Run
from . import local_verdicts
from .arrivals import read_arrival
from .masking import Masked, masked_plainly, masked_reversibly
from .provenance import HashedText, drop_ahead_of_ending, hash_texts
from .vault import Standing, locked_place, standing_of


@dataclass(slots=True)
class Arrival:
    """An event as it was sent, with its masks."""

    event: GovernanceEvent
    owner: str
    # A hash by which a retry is known. Only a client across a network retries.
    sent: str | None
    is_retry: bool
    masked: Masked
    # What it says, for `vouched`.
    texts: list[HashedText] | None = None
    # What its reversible masks were worked out from. None until they have been.
    standing: Standing | None = None


def prepare(store: Store, policy: Policy, event: GovernanceEvent, owner: str, *, is_retry: bool) -> Arrival:
    """Under a policy with `restore`, the result must go through `with_current_values` in the transaction."""
    event = read_arrival(store, event)
    if event.additions.local_policy is not None:
        local_verdicts.require_sound_mark(event)
    sent = store.tag("event", attempt_key(event)) if owner else None
    if policy.vouches and event.kind == "run_ended":
        drop_ahead_of_ending(store, event.run_id, owner)
    if not policy.restores:
        return _with_texts(store, policy, Arrival(event, owner, sent, is_retry, masked_plainly(policy, event)))
    arrival = Arrival(event, owner, sent, is_retry, Masked(event, event))
    with store.read() as tx:
        if (place := placeholders.member(tx, event.run_id)) is None:
            return arrival
        standing, kept = standing_of(tx, place, event), placeholders.of_scope(tx, place.scope)
    return _masked_from(store, policy, arrival, standing, kept)


def with_current_values(store: Store, tx: Transaction, policy: Policy, run: Run, arrival: Arrival) -> Arrival:
    """Lock the run's placeholders, and mask the event again if they have changed since it was prepared."""
    place = locked_place(store, tx, policy, run, arrival.event)
    if (standing := standing_of(tx, place, arrival.event)) == arrival.standing:
        return arrival
    return _masked_from(store, policy, arrival, standing, placeholders.of_scope(tx, place.scope))


def keep_values(tx: Transaction, run: Run, arrival: Arrival, verdict: Verdict) -> None:
    """Save what the event has issued. What the model is not shown cannot be restored, though it may be guessed."""
    vault, standing = arrival.masked.vault, arrival.standing
    if vault is None or standing is None or run.ended_at is not None:
        return
    held_by = {"allow": None, "require_approval": verdict.additions.approval_id or ""}.get(verdict.kind, "")
    withheld = verdict.additions.withheld
    shown = vault.shown_without(withheld, arrival.event) if withheld else vault.shown
    if changed := vault.changes(standing.place.top_id, shown, held_by):
        placeholders.put(tx, standing.place.scope, changed)


def _masked_from(store: Store, policy: Policy, arrival: Arrival, standing: Standing, kept: list[Kept]) -> Arrival:
    masked = masked_reversibly(store, policy, arrival.event, arrival.owner, standing, kept)
    return _with_texts(store, policy, replace(arrival, masked=masked, standing=standing))


def _with_texts(store: Store, policy: Policy, arrival: Arrival) -> Arrival:
    if policy.vouches and arrival.masked.refusal is None:
        arrival.texts = hash_texts(store, policy, arrival.masked.judged)
    return arrival
