"""Opening a store by its address."""

import os

from .database import Database, StoreError
from .schema import prepare
from .sqlite import SqliteDatabase


def open_store(address: str | os.PathLike[str]) -> Database:
    address = os.fspath(address)
    if "://" in address:
        raise StoreError(f'A "{address.partition("://")[0]}" store is not supported. Give a path, or ":memory:".')
    database = SqliteDatabase(address)
    try:
        prepare(database, database.path)
    except BaseException:
        database.close()
        raise
    return database
