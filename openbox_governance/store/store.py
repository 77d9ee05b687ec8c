"""An open store, and the ways to open one."""

import functools
import hashlib
import json
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn, Self

from ..defaults import DEFAULT_STORE
from ..installing import extra_command
from . import migrations
from .database import Database, Expected, StoreError, Transaction
from .migrations import SchemaState
from .schema import Migration
from .sqlite import SqliteDatabase
from .sqlite_connection import MEMORY, is_writable

_first: dict[weakref.WeakMethod[Callable[[], None]], str] = {}


class Store:
    def __init__(self, database: Database, schema: SchemaState) -> None:
        self.where, self.is_local = database.where, database.is_local
        self._read, self._write, self._query = database.read, database.write, database.query
        self.scrub, self.forget, self.close = database.scrub, database.forget, database.close
        self.schema = schema
        if not schema.pending:
            database.steps = schema.steps
        if schema.seal is not None:
            self._write = self.scrub = self._refuse

    def read(self) -> AbstractContextManager[Transaction]:
        if _first:
            self._prepare()
        return self._read()

    def write(self, *, durable: bool = False, events: Sequence[Expected] = ()) -> AbstractContextManager[Transaction]:
        if _first:
            self._prepare()
        return self._write(durable=durable, events=events)

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        if _first:
            self._prepare()
        return self._query(sql, parameters)

    def before_each_transaction(self, method: Callable[[], None]) -> None:
        """Call this method before any transaction of this process on this file, for as long as its object lives."""
        _first[weakref.WeakMethod(method, lambda dead: _first.pop(dead, None))] = self._file

    @functools.cached_property
    def _file(self) -> str:
        return os.path.realpath(self.where)

    def _prepare(self) -> None:
        for reference, file in _first.copy().items():
            if file == self._file and (method := reference()) is not None:
                method()

    def _refuse(self, **_: object) -> NoReturn:
        raise StoreError(self.schema.seal and self.schema.seal.explain(self.where))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tag(self, *parts: str) -> str:
        """A keyed hash, so that a value can be looked up without being kept."""
        text = "".join(f"{len(part)}:{part}" for part in parts)
        return hashlib.blake2b(text.encode(errors="backslashreplace"), key=self.schema.key, digest_size=16).hexdigest()

    def context_tags(self, context: Mapping[str, Any]) -> list[str]:
        """42 and "42" get one tag, since a command line cannot tell them apart."""
        return [
            self.tag("context", name, value if isinstance(value, str) else json.dumps(value, sort_keys=True))
            for name, value in context.items()
        ]


def open_store(address: str | os.PathLike[str], *, create: bool = True, upgrade_shared: bool = True) -> Store:
    """The store, with its tables up to date.

    Upgrading a PostgreSQL store stops its older replicas. So that happens only with both `create` and `upgrade_shared`,
    as when an agent or a server starts, and not because someone ran a command to look at it.

    A store that has been moved opens only without `create`, and can then only be read.
    """
    with opening(address, create=create) as database:
        upgrade = database.is_local or (create and upgrade_shared)
        state = migrations.migrate(database, create=create, upgrade=upgrade)[0]
        _check_seal(database, state, to_write=create)
        return Store(database, state)


def open_as_it_is(address: str | os.PathLike[str]) -> Store:
    """An existing store, to read and not to upgrade. If it has pending steps, only its hash chain can be read."""
    with opening(address, create=False, read_only=True) as database:
        with database.read() as tx:
            state = migrations.read_state(database, tx)
        if not state.applied:
            raise migrations.missing(database)
        _check_seal(database, state, to_write=False)
        return Store(database, state)


def migrate_store(address: str | os.PathLike[str]) -> tuple[str, tuple[Migration, ...]]:
    """Where the store is, and the steps applied. It makes the tables in an empty database, but makes no file."""
    with opening(address, create=False) as database:
        state, applied = migrations.migrate(database, create=True, upgrade=True)
        _check_seal(database, state, to_write=True)
    database.close()
    return database.where, applied


def _check_seal(database: Database, state: SchemaState, *, to_write: bool) -> None:
    if state.seal is not None and (to_write or state.seal.side == "target"):
        raise StoreError(state.seal.explain(database.where))


@contextmanager
def opening(address: str | os.PathLike[str], *, create: bool, read_only: bool = False) -> Iterator[Database]:
    """The database at this address, which is closed if the block fails."""
    address = os.fspath(address)
    database = _postgres(address) if "://" in address else _sqlite(address, create, read_only)
    try:
        yield database
    except BaseException:
        database.close()
        raise


def _postgres(url: str) -> Database:
    if (scheme := url.partition("://")[0]) not in ("postgresql", "postgres"):
        raise StoreError(f'A "{scheme}" store is not supported. Give a path, ":memory:" or a postgresql:// URL.')
    try:
        from .postgres import PostgresDatabase
    except ImportError:
        raise StoreError(f"A PostgreSQL store needs psycopg. Run: {extra_command('postgres')}") from None
    return PostgresDatabase(url)


def _sqlite(path: str, create: bool, read_only: bool) -> Database:
    database = SqliteDatabase(path, read_only=read_only)
    if path == MEMORY or not os.path.exists(database.where):
        if not create:
            raise migrations.missing(database)
    elif os.path.isdir(database.where):
        inside = os.path.join(database.where, os.path.basename(DEFAULT_STORE))
        raise StoreError(f"The store is a file, and {database.where} is a directory. Name the file, such as {inside}.")
    elif not read_only and not is_writable(database.where):
        raise StoreError(
            f"The store at {database.where} cannot be written or upgraded, because the file or its folder is read-only "
            "for this user. Make both writable, or work on a copy. `audit verify` can read it as it is."
        )
    return database
