"""Adding a freeze, bringing it to bear on what is under way, and lifting it."""

import contextlib
import secrets
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ..policy.errors import PolicyError, did_you_mean, quote
from ..store import Store, Transaction, deliveries, freezes, keys, records, run_records, runs
from ..store.clock import now
from ..store.freezes import StoredFreeze
from ..store.records import Entry
from .facts import RunFacts
from .freezes import covers_identity, covers_tool, refusal_by
from .kept_policies import kept_policy, latest_digest
from .redaction import masked_reason
from .stopping import halt_now, with_descendants

# Agents wait for each transaction that halts runs, so it stays short.
_HALTED_AT_ONCE = 50


def add(
    store: Store, agent: str | None, tool: str | None, context: dict[str, Any], reason: str, by: str
) -> tuple[StoredFreeze, bool]:
    """The freeze, and whether it is new. The same selectors twice make one freeze, so that one lift ends it."""
    reason = _masked(store, reason)
    with store.write(durable=True) as tx:
        records.lock_lane(tx, 0)
        freeze = StoredFreeze(secrets.token_hex(6), agent, tool, context, reason, by, now())
        for other in freezes.in_force(tx):
            if _selectors(store, other) == _selectors(store, freeze):
                return other, False
        freezes.add(tx, freeze)
        _record(store, tx, freeze, "frozen", by, reason)
    return freeze, True


def take_hold(store: Store, freeze: StoredFreeze) -> list[str]:
    """Wait out the gates that may have missed the freeze, then halt the open runs that it covers. Returns their ids.

    A gate looks for freezes while it holds its lane. So once each lane has been free, no gate can still miss this one.
    Taking the lanes one at a time keeps other agents going.
    """
    with store.read() as tx:
        lanes = tx.lanes
    for lane in range(1, lanes):  # `add` has held lane 0
        with store.write() as tx:
            records.lock_lane(tx, lane)
    if freeze.tool is not None:
        return []
    by_lane = defaultdict(list)
    with store.read() as tx:
        for run_id, lane, identity, _ in freezes.open_runs(tx, store.context_tags(freeze.context)):
            if covers_identity(freeze, identity):
                by_lane[lane].append(run_id)
    halted: dict[str, None] = {}
    for lane, run_ids in by_lane.items():
        for start in range(0, len(run_ids), _HALTED_AT_ONCE):
            with store.write(durable=True) as tx:
                records.lock_lane(tx, lane)
                if any(each.id == freeze.id for each in freezes.in_force(tx)):  # it may have been lifted meanwhile
                    halted |= dict.fromkeys(_halt(store, tx, freeze, run_ids[start : start + _HALTED_AT_ONCE]))
    store.forget()
    return list(halted)


def lift(store: Store, freeze_id: str, by: str, reason: str | None = None) -> bool:
    """False if no such freeze is in force."""
    reason = reason and _masked(store, reason)
    with store.write(durable=True) as tx:
        records.lock_lane(tx, 0)
        if (freeze := next((each for each in freezes.in_force(tx) if each.id == freeze_id), None)) is None:
            return False
        freezes.remove(tx, freeze_id)
        _record(store, tx, freeze, "lifted", by, reason)
    store.forget()
    return True


def likely_mistakes(store: Store, freeze: StoredFreeze) -> Iterator[str]:
    """A sentence for each selector that matches nothing that the store has seen."""
    with store.read() as tx:
        if freeze.agent is not None:
            known = {*freezes.identities(tx), *(key.name for key in keys.every(tx) if key.role == "agent")}
            if not any(covers_identity(freeze, identity) for identity in known):
                hint = _identities_behind(tx, freeze) or did_you_mean(freeze.agent, known)
                yield f"No agent key and no recorded run has the identity {quote(freeze.agent)}. {hint}".rstrip()
        if freeze.tool is not None and not any(covers_tool(freeze, tool) for tool in freezes.tools_used(tx)):
            hint = did_you_mean(freeze.tool, freezes.tools_used(tx)) or "A freeze takes a name or a glob, not a label."
            yield f"No tool that has run matches {quote(freeze.tool)}. {hint}"
        for name, tag in zip(freeze.context, store.context_tags(freeze.context), strict=True):
            if not freezes.any_run_has(tx, tag):
                yield f"No recorded run has that value of {quote(name)} in its context. Letter case matters there."


def _masked(store: Store, reason: str) -> str:
    """By the newest run's policy and by the store's latest. One that no longer loads must not prevent a freeze."""
    with store.read() as tx:
        newest = runs.newest_top_level_id(tx)
        for digest in dict.fromkeys((newest and run_records.last_policy(tx, newest), latest_digest(tx))):
            with contextlib.suppress(PolicyError):
                if digest and (policy := kept_policy(tx, digest)):
                    reason = masked_reason(policy, reason)
    return reason


def _identities_behind(tx: Transaction, freeze: StoredFreeze) -> str:
    named = {identity for _, _, identity, agent in freezes.open_runs(tx, []) if covers_identity(freeze, agent)}
    listed = ", ".join(map(quote, sorted(named)))
    return f"The open runs whose agent has that name have the identity {listed}." if named else ""


def _halt(store: Store, tx: Transaction, freeze: StoredFreeze, run_ids: list[str]) -> Iterator[str]:
    refusal = refusal_by(freeze)
    for run_id in dict.fromkeys(each for top in run_ids for each in with_descendants(tx, top)):
        if (run := runs.find(tx, run_id)) is not None and run.ended_at is None:
            halt_now(RunFacts(store, tx, run, {}), freeze.added_by, refusal.rule_id, refusal.reason)
            yield run_id


def _selectors(store: Store, freeze: StoredFreeze) -> tuple[object, ...]:
    names = (name and name.casefold() for name in (freeze.agent, freeze.tool))
    return *names, set(store.context_tags(freeze.context))


def _record(store: Store, tx: Transaction, freeze: StoredFreeze, did: str, by: str, reason: str | None) -> None:
    """The record keeps the context's names. Its tags let a search, or an erasure, find it by the values."""
    tags = store.context_tags(freeze.context)
    runs.add_tags(tx, "", tags)
    selectors = {"agent": freeze.agent, "tool": freeze.tool, "context": sorted(freeze.context)}
    body = {"freeze_id": freeze.id, "by": by, "reason": reason, **selectors, "tags": tags}
    entry = Entry("", f"freeze {freeze.id} {did}", "freeze", None, did, refusal_by(freeze).rule_id, body)
    deliveries.queue(tx, records.append(tx, 0, entry))
