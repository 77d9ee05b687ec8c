"""A store as format 1 left it, a process that uses it as format 1 did, and a way to compare stores."""

import contextlib
import shutil
import sqlite3
import tempfile
from pathlib import Path

import psycopg

RELEASED = Path(__file__).parents[1] / "released"
HEAD = (RELEASED / "format-1.head").read_text().strip()

# What format 1 sent. It never checked the format again after it had started.
WRITES = [
    "INSERT INTO records VALUES (9999, 1, 'r', 'k', 'tool', 't', 'allow', NULL, '{}', 's', 'd', 'h', NULL)",
    "INSERT INTO paused VALUES ('r', 'w', 'a', '{}', '[]', 1, NULL, NULL, 0)",
    "UPDATE paused SET holder = 'h', claimed_at = 1",
    "INSERT INTO api_keys VALUES ('i', 'h', 'n', 'agent', 1, NULL)",
]
HEALTH_CHECK = "SELECT id, name, role, created_at, revoked_at FROM api_keys WHERE hash = '' AND revoked_at IS NULL"

_SQLITE_SCHEMA = ["SELECT type, name, tbl_name, sql FROM sqlite_master"]
_POSTGRES_SCHEMA = [
    "SELECT attrelid::regclass::text, attnum, attname, format_type(atttypid, atttypmod), attnotnull, attcollation, "
    "pg_get_expr(adbin, adrelid) FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid "
    "LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) "
    "WHERE attnum > 0 AND relkind = 'r' AND relnamespace = current_schema()::regnamespace",
    "SELECT replace(indexdef, schemaname, '') FROM pg_indexes WHERE schemaname = current_schema()",
    "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = current_schema()::regnamespace",
    "SELECT pg_get_triggerdef(pg_trigger.oid, true) FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid "
    "WHERE relnamespace = current_schema()::regnamespace",
    "SELECT proname, prosrc FROM pg_proc WHERE pronamespace = current_schema()::regnamespace",
]


def connect(address):
    """A plain connection, which commits each statement."""
    if "://" in address:
        return psycopg.connect(address, autocommit=True)
    return contextlib.closing(sqlite3.connect(address, isolation_level=None))


def make(address, number=1):
    """Put the kept store of format 1, or of a later one, at this address, in place of what is there."""
    if "://" in address:
        _load_into_postgres(address, number)
    else:
        Path(address).parent.mkdir(exist_ok=True)
        for suffix in ("-wal", "-shm"):
            Path(f"{address}{suffix}").unlink(missing_ok=True)
        shutil.copyfile(RELEASED / f"format-{number}.db", address)
        Path(address).chmod(0o600)
    return address


def schema_of(address):
    with connect(address) as database:
        queries = _POSTGRES_SCHEMA if "://" in address else _SQLITE_SCHEMA
        return sorted(repr(row) for sql in queries for row in database.execute(sql).fetchall())


def contents_of(address):
    """The schema, and every row of every table."""
    with connect(address) as database:
        rows = {name: database.execute(f"SELECT * FROM {name}").fetchall() for name in _tables(database)}
    return schema_of(address), {name: sorted(map(repr, found)) for name, found in rows.items()}


def _tables(database):
    if isinstance(database, sqlite3.Connection):
        sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
    else:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    return [name for (name,) in database.execute(sql).fetchall()]


def _load_into_postgres(address, number):
    with (
        tempfile.TemporaryDirectory() as folder,
        connect(shutil.copy(RELEASED / f"format-{number}.db", folder)) as source,
        connect(address) as target,
    ):
        (name,) = target.execute("SELECT current_schema()").fetchone()
        target.execute(f"DROP SCHEMA {name} CASCADE; CREATE SCHEMA {name}")
        target.execute((RELEASED / f"format-{number}.sql").read_text())
        target.execute("SET session_replication_role = replica")  # as in a restore, rows meet no trigger
        for table in _tables(source):
            with target.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in source.execute(f"SELECT * FROM {table}"):
                    copy.write_row(row)
