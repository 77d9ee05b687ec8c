"""Checks the table of freezes, which gates read and no hash covers, against the chained record."""

from ..store import Store, freezes, records
from ..store.freezes import StoredFreeze
from ..store.records import Record


def freeze_mismatch(store: Store) -> tuple[str, str] | None:
    """The id of a freeze whose row the record contradicts, if it is known, and a sentence that says how."""
    # A row changes in the transaction that writes its record, so they agree within one view.
    with store.read() as tx:
        try:
            in_force = {each.id: each for each in freezes.in_force(tx)} if freezes.are_kept(store.schema) else {}
        except ValueError:
            return "", "The context of a freeze cannot be read."
        # An erased record keeps its key, which names the freeze and what was done.
        told = {tuple(record.event_key.split()[1:]): record for record in records.of_freezes(tx)}
    for freeze_id, _ in told:
        if (freeze_id, "lifted") not in told and freeze_id not in in_force:
            return freeze_id, f"Freeze {freeze_id} is not in force, and no record lifts it."
    for freeze_id, freeze in in_force.items():
        if (added := told.get((freeze_id, "frozen"))) is None:
            return freeze_id, f"Freeze {freeze_id} is in force, and no record adds it."
        if (freeze_id, "lifted") in told:
            return freeze_id, f"Freeze {freeze_id} is in force, though a record lifts it."
        if added.erased_by is None and not _is_as_recorded(store, freeze, added):
            return freeze_id, f"Freeze {freeze_id} differs from its record."
    return None


def _is_as_recorded(store: Store, freeze: StoredFreeze, added: Record) -> bool:
    if not isinstance(freeze.context, dict):
        return False
    row = {"agent": freeze.agent, "tool": freeze.tool, "by": freeze.added_by, "reason": freeze.reason}
    row_tags, tags = store.context_tags(freeze.context), added.body.get("tags", ())
    return row == {name: added.body.get(name) for name in row} and set(row_tags) == set(tags)
