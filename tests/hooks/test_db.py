"""Each driver against its real database: what is allowed runs and is one span, and what is refused leaves no trace."""

import asyncio
import io
import json
import sqlite3
import sys
from contextlib import aclosing, closing, suppress
from sqlite3 import connect as imported_early

import asyncpg
import psycopg
import pytest
import sqlalchemy
from openbox_core.instrumentation import db as base
from sqlalchemy.ext.asyncio import create_async_engine

from openbox_governance import ApprovalRejectedError, GovernanceBlockedError, GovernanceHaltError
from openbox_governance.hooks.db import GovernedConnection
from tests.hooks.databases import ADD, check_stopped, governed, in_tool, spans
from tests.waiting import pending

ADD_AND_READ = f"{ADD} returning a"
PATH = "shop.db"


@pytest.fixture
def rows():
    with closing(sqlite3.Connection(PATH, isolation_level=None)) as connection:
        connection.execute("create table t (a)")
        yield lambda: connection.execute("select count(*) from t").fetchone()[0]


@pytest.fixture
def server(postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("create table t (a int)")
        yield url, lambda: connection.execute("select count(*) from t").fetchone()[0]


class Rewriting(sqlite3.Connection):
    def execute(self, sql):
        return super().execute(ADD)


class OldStyleCursor(sqlite3.Cursor):
    def execute(self, sql):
        return sqlite3.Cursor.execute(self, sql)


def on_sqlite(use, *args, connect=None, **options):
    # The commit would make even a statement that was refused too late show.
    with closing((connect or sqlite3.connect)(PATH, *args, **options)) as connection:
        try:
            use(connection)
        finally:
            connection.commit()


def through_sqlalchemy(url):
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(sqlalchemy.text(ADD))


SQLITE = {
    "execute": lambda: on_sqlite(lambda c: c.execute(ADD)),
    "executemany": lambda: on_sqlite(lambda c: c.executemany("insert into t values (?)", [(1,)])),
    "executescript": lambda: on_sqlite(lambda c: c.executescript(f"select 1; /**/{ADD}")),
    "cursor": lambda: on_sqlite(lambda c: c.cursor().execute(ADD)),
    "returned cursor": lambda: on_sqlite(lambda c: c.execute("select 1").execute(ADD)),
    "cursor class": lambda: on_sqlite(lambda c: c.cursor(OldStyleCursor).execute(ADD)),
    "connection class": lambda: on_sqlite(lambda c: c.execute("select 1"), factory=Rewriting),
    "sqlalchemy": lambda: through_sqlalchemy(f"sqlite:///{PATH}"),
    "inside parameters": lambda: on_sqlite(
        lambda c: c.executemany("update t set a = ?", ((c.execute(ADD).rowcount,) for _ in range(1)))
    ),
}
if sys.version_info < (3, 15):  # which takes `factory` only by name
    SQLITE["positional class"] = lambda: on_sqlite(lambda c: c.execute("select 1"), 5, 0, None, True, Rewriting)


@pytest.mark.parametrize("way", SQLITE)
async def test_sqlite_is_stopped(way, rows, fake_core):
    await check_stopped(fake_core, rows, SQLITE[way])


async def test_an_early_connection_with_our_factory_is_stopped(rows, fake_core):
    with closing(imported_early(PATH, isolation_level=None, factory=GovernedConnection)) as early:
        await check_stopped(fake_core, rows, lambda: early.execute(ADD))


async def test_sqlite_that_bypasses_our_classes_is_unseen(rows):
    with closing(sqlite3.connect(PATH, isolation_level=None)) as early:
        async with governed() as governance:
            await in_tool(governance, early.execute, ADD)
            for work in (
                lambda: on_sqlite(lambda c: c.execute(ADD), connect=imported_early),
                lambda: on_sqlite(lambda c: c.execute(ADD), connect=sqlite3.Connection),
                lambda: on_sqlite(lambda c: sqlite3.Cursor(c).execute(ADD)),
                lambda: on_sqlite(lambda c: c.cursor(lambda owner: sqlite3.Cursor(owner)).execute(ADD)),
            ):
                await in_tool(governance, work)
    assert rows() == 5


async def test_sqlite_work_without_a_statement_is_unseen(rows):
    async with governed(when="true") as governance:
        with closing(sqlite3.connect(":memory:")) as source:
            source.executescript(f"create table t (a); {ADD}")
            await in_tool(governance, on_sqlite, source.backup)
    assert rows() == 1


def copy(connection):
    with connection.cursor().copy("copy t from stdin") as copying:
        copying.write_row([1])


PSYCOPG = {
    "execute": lambda c: c.execute(ADD),
    "keyword": lambda c: c.cursor().execute(query=ADD.encode()),
    "composed": lambda c: c.execute(psycopg.sql.SQL("insert into {} values (1)").format(psycopg.sql.Identifier("t"))),
    "cte": lambda c: c.execute(f"with x as ({ADD_AND_READ}) select * from x"),
    "explain": lambda c: c.execute(f"explain analyze {ADD}"),
    "after rollback": lambda c: c.execute(f"rollback; {ADD}"),
    "executemany": lambda c: c.cursor().executemany("insert into t values (%s)", [(1,)]),
    "client cursor": lambda c: psycopg.ClientCursor(c).execute(ADD),
    "stream": lambda c: list(c.cursor().stream(ADD_AND_READ)),
    "copy": copy,
}


@pytest.mark.parametrize("way", PSYCOPG)
async def test_psycopg_is_stopped(way, server, fake_core):
    with psycopg.connect(server[0], autocommit=True) as early:
        await check_stopped(fake_core, server[1], lambda: PSYCOPG[way](early))


async def copy_async(connection):
    async with connection.cursor().copy("copy t from stdin") as copying:
        await copying.write_row([1])


async def drain(rows):
    async with aclosing(rows):
        return [row async for row in rows]


ASYNC_PSYCOPG = {
    "execute": lambda c: c.execute(ADD),
    "executemany": lambda c: c.cursor().executemany("insert into t values (%s)", [(1,)]),
    "stream": lambda c: drain(c.cursor().stream(ADD_AND_READ)),
    "copy": copy_async,
}


@pytest.mark.parametrize("way", ASYNC_PSYCOPG)
async def test_async_psycopg_is_stopped(way, server, fake_core):
    async with await psycopg.AsyncConnection.connect(server[0], autocommit=True) as early:
        await check_stopped(fake_core, server[1], lambda: ASYNC_PSYCOPG[way](early))


async def test_server_cursors_are_stopped(server):
    async with governed(when="true") as governance, await psycopg.AsyncConnection.connect(server[0]) as awaited:
        with psycopg.connect(server[0]) as blocking, blocking.cursor("c") as first:
            async with awaited.cursor("c") as second:
                for cursor in (first, second):
                    with pytest.raises(GovernanceBlockedError):
                        await in_tool(governance, cursor.execute, "select * from t")
                    assert cursor.connection.info.transaction_status.name == "IDLE"


async def prepared(connection):
    await (await connection.prepare(ADD)).fetch()


async def cursor_of(connection, iterate):
    async with connection.transaction():
        cursor = connection.cursor(ADD_AND_READ)
        return [row async for row in cursor] if iterate else await (await cursor).fetch(5)


ASYNCPG = {
    "execute": lambda c: c.execute(ADD),
    "arguments": lambda c: c.execute("insert into t values ($1)", 1),
    "fetch": lambda c: c.fetch(ADD_AND_READ),
    "executemany": lambda c: c.executemany("insert into t values ($1)", [(1,)]),
    "prepared": prepared,
    "cursor": lambda c: cursor_of(c, False),
    "iterated cursor": lambda c: cursor_of(c, True),
    "records": lambda c: c.copy_records_to_table("t", records=[(1,)]),
    "copy in": lambda c: c.copy_to_table("t", source=io.BytesIO(b"1\n")),
    "copy out": lambda c: c.copy_from_query(ADD_AND_READ, output=io.BytesIO()),
}


@pytest.mark.parametrize("way", ASYNCPG)
async def test_asyncpg_is_stopped(way, server, fake_core):
    async def work():
        async with pool.acquire() as connection:
            backends.add(connection.get_server_pid())
            await ASYNCPG[way](connection)

    backends = set()
    async with asyncpg.create_pool(server[0], min_size=1, max_size=1) as pool:
        await check_stopped(fake_core, server[1], work)
    assert len(backends) == 1, "the refusal cost the pool its connection"


@pytest.mark.parametrize("driver", ["psycopg", "psycopg_async", "asyncpg"])
async def test_sqlalchemy_is_stopped(driver, server, fake_core):
    url = server[0].replace("postgresql", f"postgresql+{driver}")

    async def awaited():
        engine = create_async_engine(url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT")
        async with engine.connect() as connection:
            await connection.execute(sqlalchemy.text(ADD))

    await check_stopped(fake_core, server[1], (lambda: through_sqlalchemy(url)) if driver == "psycopg" else awaited)


async def test_what_the_server_does_on_its_own_is_unseen(server):
    async with governed() as governance:
        with psycopg.connect(server[0], autocommit=True) as connection:
            await in_tool(governance, connection.execute, f"do $$ begin {ADD}; end $$")
    assert server[1]() == 1


async def test_the_base_sdk_still_misses_asyncpg_statements_without_arguments(server, monkeypatch):
    asked = []
    monkeypatch.setattr(base, "get_hook_runtime", lambda: asked.append(True))
    connection = await asyncpg.connect(server[0])
    base.install_asyncpg()
    try:
        await connection.execute(ADD)
        assert (asked, server[1]()) == ([], 1)
        await connection.fetch(ADD)
        assert asked
    finally:
        base.uninstall_asyncpg()
        await connection.close()


async def test_a_span_has_the_target_and_the_row_count_but_no_parameters(postgres, server, fake_core, governance):
    with psycopg.connect(server[0]) as connection:
        await in_tool(governance, connection.execute, "insert into t values (length(%s))", ["hunter2"])
    (span,) = spans(fake_core, "completed")
    assert (span["db_system"], span["server_port"], span["rowcount"]) == ("postgresql", postgres.port, 1)
    assert "hunter2" not in json.dumps(fake_core.events)


async def test_a_failing_statement_raises_its_own_error_and_is_recorded(fake_core, governance):
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        await in_tool(governance, SQLITE["execute"])
    assert [(span["error"], span["db_name"]) for span in spans(fake_core, "completed")] == [("OperationalError", PATH)]


@pytest.mark.parametrize(
    ("verdict", "error"),
    [("block", GovernanceBlockedError), ("halt", GovernanceHaltError), ("require_approval", ApprovalRejectedError)],
)
async def test_a_caught_refusal_still_ends_the_run(verdict, error, rows):
    def work():
        with suppress(Exception):
            SQLITE["execute"]()

    async with governed(verdict, on_approval="refuse") as governance:
        with pytest.raises(error):
            await in_tool(governance, work)
    assert rows() == 0


async def test_a_statement_waits_for_its_approval(rows):
    async with governed("require_approval", approval_poll_interval_seconds=0.01) as governance:
        run = asyncio.create_task(in_tool(governance, asyncio.to_thread, SQLITE["execute"]))
        waiting = await pending(governance)
        assert rows() == 0
        governance.approvals.approve(waiting[0].id, by="tester")
        await run
    assert rows() == 1


async def test_a_rollback_is_never_refused(rows):
    async def outlive():
        await ended.wait()
        connection.execute("/* late */ rollback")
        with pytest.raises(GovernanceBlockedError):
            connection.execute(ADD)

    def work():
        late.append(asyncio.create_task(outlive()))
        try:
            connection.execute("select 1")
        finally:
            connection.execute("rollback to a")

    ended, late = asyncio.Event(), []
    async with governed(when="true") as governance:
        with closing(sqlite3.connect(PATH, isolation_level=None)) as connection:
            connection.executescript(f"begin; savepoint a; {ADD}")
            with pytest.raises(GovernanceBlockedError):
                await in_tool(governance, work)
            assert connection.execute("select count(*) from t").fetchone() == (0,)
            ended.set()
            await late[0]
            assert not connection.in_transaction


async def test_work_outside_a_run_and_our_own_store_are_left_alone(rows):
    async with governed(when="true") as first, governed(when="true") as second:
        SQLITE["execute"]()
        assert await in_tool(first, second.approvals.pending) == []
        assert await in_tool(second, second.approvals.pending) == []
    assert rows() == 1


async def test_closing_takes_the_hooks_out():
    def hooked():
        return [sqlite3.connect, sqlite3.dbapi2.connect, psycopg.Cursor.execute, asyncpg.Connection.execute]

    before = hooked()
    async with governed():
        assert not set(before) & set(hooked())
    assert hooked() == before
