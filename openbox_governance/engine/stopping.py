"""Stopping a run from outside: by a person, by a freeze, or for an erasure."""

from collections.abc import Mapping

from ..store import Store, Transaction, leases, paused, records, runs
from ..store.clock import now
from ..store.records import Entry
from ..store.runs import Run
from . import redaction
from .approvals import Requests
from .facts import RunFacts
from .runs import end_for, open_rows


def stop(facts: RunFacts, by: str, reason: str | None) -> list[str]:
    """A person stops the run. Returns its id and those of its sub-agents."""
    tx, run = facts.tx, facts.run
    why = f"Stopped by {by}. {redaction.masked_words(tx, run.run_id, reason) or ''}".rstrip()
    halt_now(facts, by, None, why)
    return with_descendants(tx, run.run_id)


def halt_now(facts: RunFacts, by: str, rule_id: str | None, why: str) -> None:
    """Halt a run from outside, without waiting for its next event. A freeze notes this only on a run that it halts."""
    tx, run = facts.tx, facts.run
    if rule_id is None or run.halted is None:
        body = {"by": by, "reason": why, "tags": run.tags.split()}
        facts.append(Entry(run.run_id, f"note stopped {now()}", "note", "stopped", "halt", rule_id, body))
    facts.halt(rule_id, why)
    Requests(tx, run).cancel_open(why)
    if _is_set_aside(tx, run):
        end_for(tx, run, "cancelled", why)


def _is_set_aside(tx: Transaction, run: Run) -> bool:
    """Whether no process is at work on it, so that none would end it."""
    if run.holder == leases.DETACHED:
        return True
    if (saved := paused.find_locked(tx, run.run_id)) is not None:
        return not saved.is_held()
    # A client of the server saves its state in a store of its own, which may be lost. A live holder is about to save.
    return run.status == "paused" and not leases.is_alive(run.holder)


def end_resting_sessions(store: Store, context: Mapping[str, str], before: int | None, *, dry_run: bool) -> list[str]:
    """End the coding agents' sessions that an erasure is about to take, since nothing else would. Returns their ids.

    A session that went on without its record could do what its past forbids.
    """
    if not context and before is None:  # it names nothing, and will be refused
        return []
    tags = set(store.context_tags(context))
    with store.read() as tx:
        found = [run.run_id for run in runs.held_by(tx, leases.DETACHED) if _is_resting(tx, run, tags, before)]
    if dry_run:
        return found
    ended = []
    for run_id in found:
        with store.write(durable=True) as tx:
            if (run := runs.find_locked(tx, run_id)) and run.ended_at is None and _is_resting(tx, run, tags, before):
                end_for(tx, run, "completed", "It was ended so that its content could be erased.")
                ended.append(run_id)
    return ended


def _is_resting(tx: Transaction, run: Run, tags: set[str], before: int | None) -> bool:
    """Whether it has this context, has been silent since that time, and is not at work."""
    if not tags <= set(run.tags.split()):
        return False
    last = records.last_time(tx, run.run_id) or run.started_at
    if before is not None and last >= before:
        return False
    # An agent that is killed never ends its turn.
    return (run.idle_since is not None and not open_rows(tx, run)) or last < now() - leases.LEASE_SECONDS * 1e6


def with_descendants(tx: Transaction, run_id: str) -> list[str]:
    return [run_id, *(each for child in runs.children(tx, run_id) for each in with_descendants(tx, child.run_id))]
