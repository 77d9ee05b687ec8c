"""Stopping a run from outside: by a person, or by a freeze."""

from ..store import Transaction, leases, paused, runs
from ..store.clock import now
from ..store.records import Entry
from ..store.runs import Run
from . import redaction
from .approvals import Requests
from .facts import RunFacts
from .runs import end_for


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


def with_descendants(tx: Transaction, run_id: str) -> list[str]:
    return [run_id, *(each for child in runs.children(tx, run_id) for each in with_descendants(tx, child.run_id))]
