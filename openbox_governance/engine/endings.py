"""Ending a run in the store: when it says so itself, and when its lease has lapsed."""

from ..store import Store, Transaction, approvals, leases, paused, provenance, records, runs
from ..store.clock import now
from ..store.leases import LEASE_SECONDS
from ..store.records import Entry
from ..store.runs import Run
from .facts import RunFacts
from .incoming import end_key, start_key
from .words import masked_words


def close_rows(tx: Transaction, run: Run) -> None:
    """Give every start that has no completion one that says so."""
    keys, prefix = records.keys_of_run(tx, run.run_id), start_key("")
    for key in sorted(keys):
        activity_id = key.removeprefix(prefix)
        if (
            not key.startswith(prefix)
            or end_key(activity_id) in keys
            or not (start := records.find(tx, run.run_id, key))
        ):
            continue
        event = {
            "activity_id": activity_id,
            "status": "terminated",
            "metadata": {"outcome": "outcome unknown" if _began(tx, run, activity_id) else "not run"},
        }
        kind = "reply" if start.kind == "model" else "tool_result"
        body = {"event": event, "tags": start.body.get("tags", []), "reason": "No completion arrived."}
        records.append(tx, run.lane, Entry(run.run_id, end_key(activity_id), kind, start.name, None, None, body))


def _began(tx: Transaction, run: Run, activity_id: str) -> bool:
    """A call can be judged, and asked about, more than once. Any one yes may have let it start."""
    starts = records.with_key(tx, run.run_id, start_key(activity_id))
    return any(start.verdict in ("allow", None) for start in starts) or any(
        request.activity_id == activity_id and request.state == "used" for request in approvals.of_run(tx, run.run_id)
    )


def settle(tx: Transaction, run: Run, status: str) -> None:
    """Mark the run as ended, and delete the real values that were kept for it."""
    runs.change(tx, run, status=status, ended_at=now(), holder=None)
    for request in approvals.of_run(tx, run.run_id):
        unused = request.state in ("pending", "approved")
        approvals.change(tx, request, state="cancelled" if unused else request.state, private={})
    paused.drop(tx, run.run_id)
    provenance.drop_unshared(tx, run.run_id)


def end_for(tx: Transaction, run: Run, status: str, reason: str) -> None:
    """End a run that will send no terminal event of its own."""
    close_rows(tx, run)
    body = {"event": {"status": status}, "tags": run.tags.split(), "reason": reason}
    records.append(tx, run.lane, Entry(run.run_id, "run_ended", "run_ended", None, None, None, body))
    settle(tx, run, status)


def stop(family: RunFacts, by: str, reason: str | None) -> list[str]:
    """A person stops the run. Returns its id and those of its sub-agents."""
    tx, run = family.tx, family.run
    why = f"Stopped by {by}." + (f" {masked_words(tx, run.run_id, reason)}" if reason else "")
    family.halt(None, why)
    body = {"by": by, "reason": why, "tags": run.tags.split()}
    family.append(Entry(run.run_id, f"note stopped {now()}", "note", "stopped", "halt", None, body))
    saved = paused.find_locked(tx, run.run_id)
    if saved is not None and not saved.is_held():
        end_for(tx, run, "cancelled", why)
    else:
        for request in approvals.of_run(tx, run.run_id):
            if request.state in ("pending", "approved"):
                approvals.change(tx, request, state="cancelled", note=why)
    return _with_descendants(tx, run.run_id)


def _with_descendants(tx: Transaction, run_id: str) -> list[str]:
    return [run_id, *(each for child in runs.children(tx, run_id) for each in _with_descendants(tx, child.run_id))]


def lapsed(store: Store, lease_seconds: float = LEASE_SECONDS) -> list[str]:
    """The ids of the open runs whose process has gone. A run that can be resumed is never among them."""
    with store.read() as tx:
        return [run.run_id for run in runs.unended(tx) if _has_lapsed(tx, run, lease_seconds)]


def close_abandoned(store: Store, lease_seconds: float = LEASE_SECONDS) -> int:
    closed = 0
    for run_id in lapsed(store, lease_seconds):
        with store.write() as tx:
            run = runs.find_locked(tx, run_id)
            if run is not None and run.ended_at is None and _has_lapsed(tx, run, lease_seconds):
                end_for(tx, run, "abandoned", "Its process ended, or fell silent, without ending it.")
                closed += 1
    if closed:
        store.forget()
    return closed


def _has_lapsed(tx: Transaction, run: Run, lease_seconds: float) -> bool:
    if paused.is_saved(tx, run.run_id):
        return False
    alive = leases.is_alive(run.holder)
    if alive is not None:
        return not alive
    # A client of the server keeps its saved state elsewhere, and may be silent for as long as it likes.
    return run.status != "paused" and _last_sign_of_life(tx, run) < now() - lease_seconds * 1e6


def _last_sign_of_life(tx: Transaction, run: Run) -> int:
    last = records.last_time(tx, run.run_id) or run.started_at
    waits = [request.expires_at for request in approvals.of_run(tx, run.run_id) if request.state == "pending"]
    signs: list[int] = [last, *waits, *(_last_sign_of_life(tx, child) for child in runs.children(tx, run.run_id))]
    return max(signs)
