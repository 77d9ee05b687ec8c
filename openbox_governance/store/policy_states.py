"""What was last known of each policy file, and what each running server has in force."""

import json
from dataclasses import astuple, dataclass

from .database import Transaction

# The `source` of a server's base policy.
SERVER = "server"


@dataclass(frozen=True, slots=True)
class FileState:
    """`source` is a file's part on a server, or the path of an embedded policy. `fault` is why it did not reload."""

    source: str
    digest: str
    fault: str | None
    since: int


@dataclass(frozen=True, slots=True)
class Replica:
    """One running server. `digests` has its files by key name, with "" for the base, unchanged `since` then."""

    id: str
    name: str
    digests: dict[str, str]
    faults: list[str]
    since: int
    seen_at: int


def lock(tx: Transaction) -> None:
    """Take this before any lane, so that two processes do not both record one change."""
    tx.lock("policy states")


def find(tx: Transaction, source: str) -> FileState | None:
    row = tx.execute("SELECT source, digest, fault, since FROM policy_states WHERE source = ?", (source,)).fetchone()
    return FileState(*row) if row else None


def starting_with(tx: Transaction, prefix: str) -> list[FileState]:
    rows = tx.execute("SELECT source, digest, fault, since FROM policy_states ORDER BY source").fetchall()
    return [FileState(*row) for row in rows if row[0].startswith(prefix)]


def keep(tx: Transaction, state: FileState) -> None:
    tx.execute(
        "INSERT INTO policy_states (source, digest, fault, since) VALUES (?, ?, ?, ?) ON CONFLICT (source) "
        "DO UPDATE SET digest = excluded.digest, fault = excluded.fault, since = excluded.since",
        astuple(state),
    )


def drop(tx: Transaction, source: str) -> None:
    tx.execute("DELETE FROM policy_states WHERE source = ?", (source,))


def report(tx: Transaction, replica: Replica) -> None:
    tx.execute(
        "INSERT INTO replicas (id, name, digests, faults, since, seen_at) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) "
        "DO UPDATE SET digests = excluded.digests, faults = excluded.faults, since = excluded.since, "
        "seen_at = excluded.seen_at",
        (replica.id, replica.name, *map(json.dumps, (replica.digests, replica.faults)), replica.since, replica.seen_at),
    )


def replicas_seen_after(tx: Transaction, moment: int) -> list[Replica]:
    sql = "SELECT id, name, digests, faults, since, seen_at FROM replicas WHERE seen_at > ? ORDER BY since, id"
    rows = tx.execute(sql, (moment,)).fetchall()
    return [Replica(row[0], row[1], json.loads(row[2]), json.loads(row[3]), row[4], row[5]) for row in rows]


def drop_replicas(tx: Transaction, replica_id: str, silent_since: int) -> None:
    """Delete this one, and those that died without saying so."""
    tx.execute("DELETE FROM replicas WHERE id = ? OR seen_at < ?", (replica_id, silent_since))
