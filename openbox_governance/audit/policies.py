"""The policies that a store has been used with: when each came into force, and what it says."""

import re
from dataclasses import dataclass

from ..store import Store, Transaction, policies, records, run_records
from ..store.clock import as_text
from ..store.records import Record
from .filters import AuditError


@dataclass(frozen=True, slots=True)
class PolicyFile:
    """One file of a policy. `key_name` is the agent whose own file it is, or None for the base."""

    digest: str
    key_name: str | None = None


@dataclass(frozen=True, slots=True)
class PolicyChange:
    """`change` is loaded, failed or removed, or "first used" for a policy whose arrival no record shows.

    `digest` is what was in force afterwards, so after a failure it is the older policy.
    """

    at: str | None
    change: str
    digest: str | None
    key_name: str | None = None
    previous: str | None = None
    file: str | None = None
    reason: str | None = None


def files_of(tx: Transaction, digest: str) -> tuple[PolicyFile, ...]:
    """The file, or the two files, that a record's digest stands for."""
    if (layers := policies.layers_of(tx, digest)) is None:
        return (PolicyFile(digest),)
    return PolicyFile(layers.base), PolicyFile(layers.own, layers.key_name)


def policy_history(store: Store) -> list[PolicyChange]:
    """Oldest first."""
    with store.read() as tx:
        return _history(records.of_policies(tx), policies.files(tx))


def readable_history(store: Store) -> tuple[list[PolicyChange], int]:
    """As `policy_history`, without the damaged records, and how many those are."""
    with store.read() as tx:
        ids, first_used = policies.change_ids(tx), policies.files(tx)
        sound: list[Record] = [*run_records.sound(tx, ids).values()]
    return _history(sound, first_used), len(ids) - len(sound)


def _history(kept: list[Record], first_used: dict[str, int | None]) -> list[PolicyChange]:
    changes = [record for record in kept if record.body]
    explained = {record.body.get("policy") for record in changes if record.body.get("is_new")}
    unexplained = sorted((at or 0, digest) for digest, at in first_used.items() if digest not in explained)
    found = [(at, PolicyChange(as_text(at) if at else None, "first used", digest)) for at, digest in unexplained]
    found += [(record.at, _change(record)) for record in changes]
    return [change for _, change in sorted(found, key=lambda pair: pair[0])]


def policy_texts(store: Store, prefix: str) -> tuple[str, list[tuple[PolicyFile, str]]]:
    """The whole digest that starts with `prefix`, and each of its files with its text."""
    prefix = prefix.strip().lower()
    if not re.fullmatch("[0-9a-f]{1,64}", prefix):
        raise AuditError(f"{prefix[:100]!r} is not a digest. Give one that `policy history` or `runs show` printed.")
    with store.read() as tx:
        found = policies.starting_with(tx, prefix, 2)
        if not found:
            raise AuditError(f"No policy's digest starts with {prefix}. `policy history` lists them.")
        if len(found) > 1:
            raise AuditError(f"The digests of several policies start with {prefix}. Give more of it.")
        texts = [(file, records.policy_text(tx, file.digest)) for file in files_of(tx, found[0])]
    if lost := [file.digest for file, text in texts if text is None]:
        raise AuditError(f"The text of policy {lost[0][:12]} was removed. Run `openbox-governance audit verify`.")
    return found[0], [(file, text or "") for file, text in texts]


def _change(record: Record) -> PolicyChange:
    said = (record.body.get(name) for name in ("previous", "file", "reason"))
    return PolicyChange(as_text(record.at), str(record.verdict), record.body.get("policy"), record.name, *said)
