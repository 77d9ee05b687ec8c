"""Moving a SQLite store into PostgreSQL.

It takes three commits, and a kill between any two leaves at most one of the stores live:

1. The target gets every row, and a seal. The source is still the live one, and a second try starts again.
2. The source is sealed. Neither is live, and a second try does only what is left.
3. The target's seal is taken off.
"""

import contextlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace

from . import migrations, tables
from .database import BadData, Database, InUse, StoreError, Transaction, Unavailable
from .migrations import SchemaState
from .seals import Seal
from .store import opening
from .tables import Table

Progress = Callable[[int, int], None]


@dataclass(frozen=True, slots=True)
class Moved:
    """The two addresses, with no password, and the count of rows in each table."""

    source: str
    target: str
    rows: dict[str, int]


def move_store(source_address: str, target_address: str, progress: Progress) -> Moved:
    if "://" in source_address or "://" not in target_address:
        raise StoreError("`store copy` moves a SQLite store into PostgreSQL. Give a path, then a postgresql:// URL.")
    with (
        opening(source_address, create=False) as source,
        opening(target_address, create=True) as target,
        contextlib.closing(source),
        contextlib.closing(target),
    ):
        try:
            seal, rows = _copy_and_seal(source, target, progress)
        except InUse:
            raise InUse(
                f"The store at {source.where} is in use, so nothing was copied. Stop every server, agent and command "
                "that has it open, and try again."
            ) from None
        _unseal(source, target, seal)
        return Moved(source.where, target.where, rows)


def _copy_and_seal(source: Database, target: Database, progress: Progress) -> tuple[Seal, dict[str, int]]:
    """The source is ours alone throughout. An older one is upgraded in this transaction, so a failure undoes that."""
    with source.exclusive() as held:
        state = migrations.read_state(source, held)
        if not state.applied:
            raise migrations.missing(source)
        if state.seal is None:
            migrations.check_no_run_is_live(source, held)
        state = migrations.apply_pending(source, held, state)
        rows = {table: tables.count(held, table) for table in tables.of_schema()}
        if (seal := state.seal) is None:
            seal = Seal("source", secrets.token_hex(8), target.where)
            unfinished = replace(state, seal=Seal("target", seal.token, source.where), is_copy=True)
            _fill(target, held, unfinished, rows, progress)
            _set_seal(held, state, seal)
    return seal, {table.name: count for table, count in rows.items()}


def _fill(
    target: Database, source: Transaction, state: SchemaState, rows: dict[Table, int], progress: Progress
) -> None:
    done, total, name = 0, sum(rows.values()), ""
    try:
        with target.write(durable=True) as tx:
            _make_room(target, tx, state, list(rows))
            for table in rows:
                name = table.name
                for count in tables.copy(source, tx, table):
                    progress(done := done + count, total)
                tables.check(source, tx, table)
            _set_seal(tx, state, state.seal)
    except BadData as fault:
        raise BadData(f"Nothing was moved, because a value in the table `{name}` cannot be copied. {fault}") from None


def _make_room(target: Database, tx: Transaction, source: SchemaState, every: list[Table]) -> None:
    """Leave the target with empty tables. It may have had none, unused ones, or an unfinished copy of this source."""
    tx.lock("schema")
    if (state := migrations.read_state(target, tx)).applied:
        tx.execute("LOCK TABLE settings IN ACCESS EXCLUSIVE MODE")  # which waits for every transaction under way
    migrations.apply_pending(target, tx, state)
    is_earlier_try = state.seal is not None and state.key == source.key
    if not is_earlier_try and (used := [t.name for t in every if t.name != "settings" and tables.count(tx, t)]):
        raise StoreError(
            f"The store at {target.where} is not empty: its table `{used[0]}` has rows. Nothing was copied. Give a "
            "new database or schema."
        )
    for table in reversed(every):
        tables.empty(tx, table)


def _unseal(source: Database, target: Database, seal: Seal) -> None:
    """Only the copy that this seal was made for goes live, so a sealed source never gives a second one."""
    try:
        with target.write(durable=True) as tx:
            tx.lock("schema")
            state = migrations.read_state(target, tx)
            if state.seal is None or state.seal.token != seal.token:
                raise StoreError(seal.explain(source.where))
            _set_seal(tx, state, None)
    except Unavailable as fault:
        raise Unavailable(f"{fault} The source is sealed already. Run the same command again to finish.") from None


def _set_seal(tx: Transaction, state: SchemaState, seal: Seal | None) -> None:
    tx.execute("UPDATE settings SET value = ? WHERE name = 'steps'", (replace(state, seal=seal).steps,))
