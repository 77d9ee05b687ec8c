"""A run's life in the store: opened by its first event, and ended by its last, by a person or by a lapsed lease."""

from ..policy import Policy
from ..protocol.additions import VerdictAdditions, Wants
from ..protocol.events import GovernanceEvent, end_key, start_key
from ..protocol.reading import BadEvent
from ..protocol.recording import ending_in_place_of
from ..protocol.verdicts import RUN_HAS_ENDED, Verdict
from ..store import Store, Transaction, approvals, leases, paused, placeholders, provenance, records, reservations, runs
from ..store.clock import now
from ..store.records import Entry
from ..store.runs import Run
from . import redaction
from .approvals import Requests
from .facts import RunFacts
from .silence import silent_before
from .vault import drop_expired

MAX_DEPTH = 100
# In place of a process, the holder of an ended run to which an agent has since added rows.
_LATE_ROWS = "late rows"


class NotYours(BadEvent):
    """The run belongs to another key."""


def find_or_add_run(
    tx: Transaction,
    policy: Policy,
    event: GovernanceEvent,
    owner: str,
    holder: str | None,
    embedded_as: str | None = None,
) -> Run:
    """A run's first event makes it, whichever that is: an SDK may have its start event turned off.

    That also fixes its identity. `embedded_as` is the `agent_name` option of an embedded engine.
    """
    run = runs.find_locked(tx, event.run_id)
    if run is None:
        parent = _parent(tx, event, owner)
        lane = parent.lane if parent else runs.lane_of(event.run_id, tx.lanes)
        records.lock_lane(tx, lane)
        run = runs.find(tx, event.run_id) if tx.lanes > 1 else None
        if run is None:
            line = (parent.run_id, parent.root_id) if parent else (None, event.run_id)
            # A sub-agent whose parent we cannot see is a sub-agent all the same.
            depth = parent.depth + 1 if parent else int(bool(event.parent_workflow_id))
            if depth > MAX_DEPTH:
                raise BadEvent(f"sub-agents are nested more than {MAX_DEPTH} deep")
            ids = (event.run_id, event.workflow_id, owner, _agent_name(policy, event))
            run = Run(*ids, line[0], line[1], depth, lane, "running", None, holder, "", None, now(), alive_at=now())
            chosen = runs.key_name(owner) or runs.shown_name(embedded_as or "")
            run.identity = chosen or (parent.identity if parent else run.agent)
            run.is_new = True
            runs.add(tx, run)
    if run.owner != owner:
        raise NotYours("this run belongs to another key")
    return run


def _parent(tx: Transaction, event: GovernanceEvent, owner: str) -> Run | None:
    run_id, workflow_id = event.additions.parent_run_id, event.parent_workflow_id
    parent = None
    if run_id is not None and run_id.isprintable():
        parent = runs.find(tx, run_id)
    elif isinstance(workflow_id, str) and workflow_id.isprintable():
        parent = runs.open_in_workflow(tx, workflow_id, owner)
    # Another key's run is no parent: joining it would spend its budget and read its facts.
    return parent if parent is not None and parent.owner == owner else None


def _agent_name(policy: Policy, event: GovernanceEvent) -> str:
    return runs.shown_name(redaction.mask(policy, event.agent[:4000]))


def open_rows(tx: Transaction, run: Run) -> list[str]:
    """The ids of the activities that have a start and no completion."""
    keys, prefix = records.keys_of_run(tx, run.run_id), start_key("")
    started = (key.removeprefix(prefix) for key in keys if key.startswith(prefix))
    return sorted(activity_id for activity_id in started if end_key(activity_id) not in keys)


def close_rows(tx: Transaction, run: Run, activity_ids: list[str] | None = None) -> None:
    """Give these starts, or every start that has no completion, one that says so."""
    for activity_id in open_rows(tx, run) if activity_ids is None else activity_ids:
        if not (start := records.find(tx, run.run_id, start_key(activity_id))):
            continue
        began = _began(tx, run, activity_id)
        event = ending_in_place_of("terminated", activity_id, "outcome unknown" if began else "not run")
        kind = "reply" if start.kind == "model" else "tool_result"
        body = {"event": event, "tags": start.body.get("tags", []), "reason": "No completion arrived."}
        records.append(tx, run.lane, Entry(run.run_id, end_key(activity_id), kind, start.name, None, None, body))


def _began(tx: Transaction, run: Run, activity_id: str) -> bool:
    """A call can be judged, and asked about, more than once. Any one yes may have let it start, even a lost one."""
    starts = records.with_key(tx, run.run_id, start_key(activity_id))
    return any(start.verdict in ("allow", None) for start in starts) or any(
        request.state == "used" or request.note == approvals.RESTORED
        for request in approvals.of_activity(tx, run.run_id, activity_id)
    )


def settle(tx: Transaction, run: Run, status: str) -> None:
    """Close what the run has left open, mark it as ended, and delete the real values that were kept for it."""
    close_rows(tx, run)
    requests = Requests(tx, run)
    requests.cancel_open(approvals.RUN_ENDED)
    requests.forget_details()
    runs.change(tx, run, status=status, ended_at=now(), holder=None)
    paused.drop(tx, run.run_id)
    placeholders.end_run(tx, run.run_id, run.root_id)
    provenance.drop_unshared(tx, run.run_id)
    reservations.drop_of_run(tx, run.run_id)


def close_rows_later(tx: Transaction, run: Run) -> None:
    """An ended run has taken a local start. Its completion may follow, and a sweep closes the row if it does not."""
    runs.change(tx, run, holder=_LATE_ROWS, alive_at=now())


def close_rows_now(tx: Transaction, run: Run) -> None:
    if run.holder == _LATE_ROWS:
        close_rows(tx, run)
        runs.change(tx, run, holder=None)
        provenance.drop_unshared(tx, run.run_id)
        reservations.drop_of_run(tx, run.run_id)


def end_for(tx: Transaction, run: Run, status: str, reason: str) -> None:
    """End a run that will send no terminal event of its own."""
    settle(tx, run, status)
    body = {"event": ending_in_place_of(status), "tags": run.tags.split(), "reason": reason}
    records.append(tx, run.lane, Entry(run.run_id, "run_ended", "run_ended", None, None, None, body))


def is_heartbeat(event: GovernanceEvent) -> bool:
    """Only our SDK's note is one. Another client's signal of that name is recorded like any other."""
    return event.kind == "note" and event.name == "alive" and event.additions.note is not None


def answer_heartbeat(store: Store, tx: Transaction, run_id: str, owner: str, wants: Wants) -> Verdict:
    """Count a sign of life for the run and its parents. Nothing is judged or recorded, and no run is made."""
    additions = VerdictAdditions(wants=wants)
    if (run := runs.find_locked(tx, run_id)) is None:
        return Verdict("allow", additions=additions)
    if run.owner != owner:
        raise NotYours("this run belongs to another key")
    if run.ended_at is not None:
        return Verdict("halt", RUN_HAS_ENDED, additions=additions)
    facts = RunFacts(store, tx, run, {})
    for each in facts.line:
        runs.change(tx, each, alive_at=now())
    if (halted := facts.halted()) is not None:
        return Verdict("halt", halted.reason, halted.rule_id, additions=additions)
    return Verdict("allow", additions=additions)


def lapsed_runs(store: Store) -> list[str]:
    """The ids of the open runs whose process has gone. A run that can be resumed is never among them."""
    cutoff = silent_before(store, is_sweep=False)
    with store.read() as tx:
        return [run.run_id for run in _suspects(tx, cutoff, None) if _has_lapsed(tx, run, cutoff)]


def close_abandoned(store: Store, lease_seconds: float | None = None, most_silent: int | None = None) -> int:
    """Close the runs whose process is dead, and those whose silence shows that it is. Returns how many.

    With `lease_seconds`, that much silence is enough, outage or not. `most_silent` bounds how many silent runs are
    looked at, oldest first.
    """
    cutoff = silent_before(store, is_sweep=True) if lease_seconds is None else now() - round(lease_seconds * 1e6)
    closed = 0
    with store.read() as tx:
        suspects = _suspects(tx, cutoff, most_silent)
        silent_since = now() - round((leases.LEASE_SECONDS if lease_seconds is None else lease_seconds) * 1e6)
        suspects += [run for run in runs.held_by(tx, _LATE_ROWS) if run.alive_at < silent_since]
    for suspect in suspects:
        with store.write() as tx:
            if (run := runs.find_locked(tx, suspect.run_id)) is None:
                continue
            if run.ended_at is not None:
                close_rows_now(tx, run)
            elif _has_lapsed(tx, run, cutoff):
                end_for(tx, run, "abandoned", "Its process ended, or fell silent, without ending it.")
                closed += 1
            else:
                _clear_suspicion(tx, run)
    if closed:
        store.forget()
    drop_expired(store, is_thorough=most_silent is None)
    return closed


def _suspects(tx: Transaction, cutoff: int, most_silent: int | None) -> list[Run]:
    """The runs that may have lapsed. One that turns out to be alive is not among them again for a lease."""
    dead = [holder for holder in runs.holders_on(tx, leases.this_machine()) if leases.is_alive(holder) is False]
    orphans = [run for holder in dead for run in runs.held_by(tx, holder)]
    found = {run.run_id: run for run in [*orphans, *runs.not_seen_since(tx, cutoff, most_silent)]}
    # Parents first, or the record that closes a sub-agent would pass for a sign of life.
    return sorted(found.values(), key=lambda run: run.depth)


def _clear_suspicion(tx: Transaction, run: Run) -> None:
    """Keep what the look at this run found, so that the next sweeps pass over it."""
    alive_at = min(_last_sign_of_life(tx, run), now()) if _may_lapse(tx, run) else now()
    runs.change(tx, run, alive_at=alive_at, holder=None if leases.is_alive(run.holder) is False else run.holder)


def _may_lapse(tx: Transaction, run: Run) -> bool:
    return run.holder != leases.DETACHED and not paused.is_saved(tx, run.run_id) and not leases.is_alive(run.holder)


def _has_lapsed(tx: Transaction, run: Run, cutoff: int) -> bool:
    if not _may_lapse(tx, run):
        return False
    if leases.is_alive(run.holder) is False:
        return True
    # A client of the server keeps its saved state elsewhere, and may be silent for as long as it likes.
    return run.status != "paused" and _last_sign_of_life(tx, run) < cutoff


def _last_sign_of_life(tx: Transaction, run: Run) -> int:
    last = records.last_time(tx, run.run_id) or run.started_at
    waits = [request.expires_at for request in approvals.of_run(tx, run.run_id) if request.state == "pending"]
    below = [_last_sign_of_life(tx, child) for child in runs.children(tx, run.run_id)]
    return max(last, run.alive_at, *waits, *below)
