"""Brings a store's tables up to date. All the steps that it lacks are one transaction, so a kill changes nothing."""

import logging
import os
import random
import secrets
import time
from dataclasses import dataclass, field, replace

from . import grants, leases, schema, seals
from .database import Database, Deadlock, InUse, NotPermitted, StoreError, Transaction

log = logging.getLogger("openbox_governance")

# How long an upgrade waits for other processes to let go of the store.
WAIT_SECONDS = 10.0

_MIGRATE = "`openbox-governance store migrate`"


@dataclass(frozen=True, slots=True)
class SchemaState:
    """`format` is 0 where there is no store yet. `key` is the store's key for keyed hashes.

    `is_copy` marks a store that `store copy` filled. It is kept with the steps, so that a process which opened the
    store while it was empty, and so has another key, is refused.
    """

    format: int
    applied: tuple[schema.Migration, ...]
    key: bytes = field(repr=False)
    seal: seals.Seal | None = None
    is_copy: bool = False

    @property
    def pending(self) -> tuple[schema.Migration, ...]:
        return schema.STEPS[len(self.applied) :]

    @property
    def steps(self) -> str:
        """The applied steps as the store keeps them, one to a line, and then any seal."""
        return "\n".join(map(str, self.applied)) + seals.COPY_MARK * self.is_copy + str(self.seal or "")


def read_state(database: Database, tx: Transaction) -> SchemaState:
    """Raises for a store that a later version has changed."""
    if tx.execute(database.dialect["find_settings"]).fetchone() is None:
        return SchemaState(0, (), b"")
    settings = dict(tx.execute("SELECT name, value FROM settings").fetchall())
    if "format" not in settings or "key" not in settings:
        raise StoreError(f"The database at {database.where} has another program's `settings` table. Use another one.")
    if settings["format"] not in map(str, range(1, schema.FORMAT + 1)):
        raise StoreError(
            f"The store at {database.where} has format {settings['format']}, and this version reads format "
            f"{schema.FORMAT}. Upgrade openbox-governance."
        )
    # Format 1 kept no list of steps.
    steps, seal = seals.split(settings.get("steps", str(schema.STEPS[0])))
    taken = steps.removesuffix(seals.COPY_MARK).split("\n")
    for place, name in enumerate(taken):
        if place >= len(schema.STEPS) or name != str(schema.STEPS[place]):
            raise StoreError(
                f"The store at {database.where} has taken the migration step {name!r}, which this version does not "
                "know. Upgrade openbox-governance."
            )
    key = bytes.fromhex(settings["key"])
    return SchemaState(int(settings["format"]), schema.STEPS[: len(taken)], key, seal, steps.endswith(seals.COPY_MARK))


def migrate(database: Database, *, create: bool, upgrade: bool) -> tuple[SchemaState, tuple[schema.Migration, ...]]:
    """The store's state once it is up to date, and the steps that this call applied."""
    try:
        return _migrate(database, create, upgrade)
    except NotPermitted as fault:
        raise StoreError(
            f"{fault} This role may not make, upgrade or use its tables. Run {_MIGRATE} as the role that owns them, "
            "and grant this role SELECT, INSERT, UPDATE and DELETE on them."
        ) from None


def missing(database: Database) -> StoreError:
    if os.environ.get("OPENBOX_API_URL"):
        hint = "OPENBOX_API_URL names a server, which keeps the record. Use its console, or run this in its folder"
    else:
        hint = "A governed agent or `keys create` makes one in its folder. Run this there"
    return StoreError(f"There is no store at {database.where}. {hint}, or pass --store.")


def _migrate(database: Database, create: bool, upgrade: bool) -> tuple[SchemaState, tuple[schema.Migration, ...]]:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        with database.write() as tx:
            tx.lock("schema")
            state = read_state(database, tx)
            if not state.applied:
                if not create:
                    raise missing(database)
                return apply_pending(database, tx, state), state.pending
        if not state.pending:
            return state, ()
        if not upgrade:
            raise StoreError(
                f"The store at {database.where} has an older schema, and this command does not upgrade a shared "
                f"store. Run {_MIGRATE}, after which replicas of an older version refuse to work."
            )
        try:
            return _upgrade(database)
        except (InUse, Deadlock):
            if time.monotonic() > deadline:
                raise
        # Processes that start together are in each other's way, so each waits for a different time. One then wins.
        time.sleep(random.SystemRandom().uniform(0.005, 0.1))


def _upgrade(database: Database) -> tuple[SchemaState, tuple[schema.Migration, ...]]:
    with database.exclusive() as tx:
        state = read_state(database, tx)  # another process may have been first
        if not state.pending:
            return state, ()
        if database.is_local:
            check_no_run_is_live(database, tx)
        after = apply_pending(database, tx, state)
        if state.format == 1:
            _warn_of_old_grants(tx)
        return after, state.pending


def _warn_of_old_grants(tx: Transaction) -> None:
    if ids := [grant.id for grant in grants.in_force(tx) if grant.fingerprint is not None]:
        log.warning(
            "These grants for one call were given by an older version: %s. One for a tool also covers other classes "
            "with the same fields, and one for a process no longer applies. Revoke them, and grant them again.",
            ", ".join(ids),
        )


def check_no_run_is_live(database: Database, tx: Transaction) -> None:
    """A process closes the file when it forks, and opens it again later. Meanwhile only its open runs show it."""
    sql = "SELECT DISTINCT holder FROM runs WHERE ended_at IS NULL AND status = 'running'"
    for (holder,) in tx.execute(sql).fetchall():
        if holder != leases.this_process() and leases.is_alive(holder):
            raise InUse(
                f"The store at {database.where} needs an upgrade, and process {leases.pid_of(holder)}, of an older "
                "version, has a run open in it. Stop that process and try again, or use another store."
            )


def apply_pending(database: Database, tx: Transaction, state: SchemaState) -> SchemaState:
    for step in state.pending:
        for template in step.sql.split(";\n"):
            if statement := template.format(**database.dialect).strip():
                tx.execute(statement)
    after = replace(state, format=schema.FORMAT, applied=schema.STEPS, key=state.key or secrets.token_bytes(32))
    sql = "INSERT INTO settings (name, value) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    for setting in (("format", str(after.format)), ("steps", after.steps), ("key", after.key.hex())):
        tx.execute(sql, setting)
    return after
