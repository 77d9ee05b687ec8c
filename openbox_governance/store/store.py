"""An open store."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any, Self

from ..defaults import DEFAULT_STORE
from ..installing import extra_command
from .database import Database, StoreError
from .schema import prepare
from .sqlite import MEMORY, SqliteDatabase


class Store:
    def __init__(self, database: Database) -> None:
        self.where, self.is_local = database.where, database.is_local
        self.read, self.write, self.scrub, self.close = database.read, database.write, database.scrub, database.close
        self.forget = database.forget
        try:
            self._key = prepare(database)
        except BaseException:
            database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tag(self, *parts: str) -> str:
        """A keyed hash, so that a value can be looked up without being kept."""
        text = "".join(f"{len(part)}:{part}" for part in parts)
        return hashlib.blake2b(text.encode(errors="backslashreplace"), key=self._key, digest_size=16).hexdigest()

    def context_tags(self, context: Mapping[str, Any]) -> list[str]:
        """42 and "42" get one tag, since a command line cannot tell them apart."""
        return [
            self.tag("context", name, value if isinstance(value, str) else json.dumps(value, sort_keys=True))
            for name, value in context.items()
        ]


def open_store(address: str | os.PathLike[str], *, create: bool = True) -> Store:
    address = os.fspath(address)
    scheme, is_url, _ = address.partition("://")
    if is_url and scheme in ("postgresql", "postgres"):
        try:
            from .postgres import PostgresDatabase
        except ImportError:
            raise StoreError(f"A PostgreSQL store needs psycopg. Run: {extra_command('postgres')}") from None
        shared = PostgresDatabase(address)
        if not create and not shared.has_tables():
            shared.close()
            raise _missing(shared)
        return Store(shared)
    if is_url:
        raise StoreError(f'A "{scheme}" store is not supported. Give a path, ":memory:" or a postgresql:// URL.')
    database = SqliteDatabase(address)
    if address != MEMORY and os.path.isdir(database.where):
        inside = os.path.join(database.where, os.path.basename(DEFAULT_STORE))
        raise StoreError(f"The store is a file, and {database.where} is a directory. Name the file, such as {inside}.")
    if not create and (address == MEMORY or not os.path.exists(database.where)):
        raise _missing(database)
    return Store(database)


def _missing(database: Database) -> StoreError:
    return StoreError(
        f"There is no store at {database.where}. A governed agent or `keys create` makes one. Or pass --store."
    )
