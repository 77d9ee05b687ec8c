"""Opening a run in the store, under its parent and for its owner."""

import zlib

from ..policy import Policy
from ..store import Transaction, records, runs
from ..store.clock import now
from ..store.runs import Run
from . import redaction
from .incoming import BadEvent, Incoming

MAX_DEPTH = 100


class NotYours(BadEvent):
    """The run belongs to another key."""


def find_or_add_run(tx: Transaction, policy: Policy, incoming: Incoming, owner: str, holder: str | None) -> Run:
    """A run's first event makes it, whichever that is: an SDK may have its start event turned off."""
    run = runs.find_locked(tx, incoming.run_id)
    if run is None:
        parent = _parent(tx, incoming, owner)
        lane = parent.lane if parent else zlib.crc32(incoming.run_id.encode()) % tx.lanes
        records.lock_lane(tx, lane)
        run = runs.find(tx, incoming.run_id) if tx.lanes > 1 else None
        if run is None:
            line = (parent.run_id, parent.root_id) if parent else (None, incoming.run_id)
            # A sub-agent whose parent we cannot see is a sub-agent all the same.
            depth = parent.depth + 1 if parent else int(bool(incoming.event.get("parent_workflow_id")))
            if depth > MAX_DEPTH:
                raise BadEvent(f"sub-agents are nested more than {MAX_DEPTH} deep")
            ids = (incoming.run_id, incoming.workflow_id, owner, _agent_name(policy, incoming))
            run = Run(*ids, line[0], line[1], depth, lane, "running", None, holder, "", None, now())
            runs.add(tx, run)
    if run.owner != owner:
        raise NotYours("this run belongs to another key")
    return run


def _parent(tx: Transaction, incoming: Incoming, owner: str) -> Run | None:
    run_id, workflow_id = incoming.metadata.get("parent_run_id"), incoming.event.get("parent_workflow_id")
    parent = None
    if isinstance(run_id, str) and run_id.isprintable():
        parent = runs.find(tx, run_id)
    elif isinstance(workflow_id, str) and workflow_id.isprintable():
        parent = runs.open_in_workflow(tx, workflow_id, owner)
    # Another key's run is no parent: joining it would spend its budget and read its facts.
    return parent if parent is not None and parent.owner == owner else None


def _agent_name(policy: Policy, incoming: Incoming) -> str:
    name = str(redaction.mask(policy, str(incoming.event.get("workflow_type") or "agent")[:4000]))[:200]
    return name if name.isprintable() else ascii(name)
