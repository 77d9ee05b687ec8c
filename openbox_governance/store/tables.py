"""Copying whole tables from SQLite to PostgreSQL. The tables and their columns are read from the schema."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .database import StoreError, Transaction
from .sqlite_connection import MEMORY
from .store import open_store

Row = Sequence[Any]

# One statement carries at most this many rows, and stops early once it has this many characters.
_ROWS_AT_ONCE, _SIZE_AT_ONCE = 200, 4_000_000


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    columns: tuple[str, ...]

    @property
    def select(self) -> str:
        return f"SELECT {', '.join(self.columns)} FROM {self.name}"


def of_schema() -> list[Table]:
    """The tables of a new store, in the order in which they are made. Another program's are not among them."""
    with open_store(MEMORY) as store, store.read() as tx:
        names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rowid"
        columns = "SELECT name FROM pragma_table_info(?) ORDER BY cid"
        return [
            Table(name, tuple(column for (column,) in tx.execute(columns, (name,)).fetchall()))
            for (name,) in tx.execute(names).fetchall()
        ]


def count(tx: Transaction, table: Table) -> int:
    return int(tx.execute(f"SELECT count(*) FROM {table.name}").fetchone()[0])


def empty(tx: Transaction, table: Table) -> None:
    tx.execute(f"DELETE FROM {table.name}")


def copy(source: Transaction, target: Transaction, table: Table) -> Iterator[int]:
    """Copies one batch at a time, and yields its count of rows."""
    insert = f"INSERT INTO {table.name} ({', '.join(table.columns)}) VALUES "
    one_row = f"({', '.join('?' * len(table.columns))})"
    for batch in _batches(_source_rows(source, table)):
        target.execute(insert + ", ".join([one_row] * len(batch)), [value for row in batch for value in row])
        yield len(batch)


def check(source: Transaction, target: Transaction, table: Table) -> None:
    """Read the table back, and raise unless it has the source's rows, value for value."""
    if _fingerprint(_source_rows(source, table)) != _fingerprint(_target_rows(target, table)):
        raise StoreError(f"The copy of the table `{table.name}` differs from its source, so nothing was moved.")


def _source_rows(tx: Transaction, table: Table) -> Iterator[Row]:
    return iter(tx.execute(table.select).fetchone, None)


def _target_rows(tx: Transaction, table: Table) -> Iterator[Row]:
    # Each table's cursor has its own name, since a statement that is prepared must keep its columns.
    tx.execute(f"DECLARE copy_of_{table.name} NO SCROLL CURSOR FOR {table.select}")
    while rows := tx.execute(f"FETCH {_ROWS_AT_ONCE} FROM copy_of_{table.name}").fetchall():
        yield from rows
    tx.execute(f"CLOSE copy_of_{table.name}")


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, str | bytes))
        if len(batch) == _ROWS_AT_ONCE or size >= _SIZE_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _fingerprint(rows: Iterable[Row]) -> int:
    """A sum of hashes, because the two databases give rows in different orders."""
    return sum(int.from_bytes(hashlib.sha256(ascii(tuple(row)).encode()).digest()) for row in rows)
