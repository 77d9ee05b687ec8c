"""psycopg2 against a real PostgreSQL. Each connection is older than the `Governance`, as one made at import time is."""

import datetime
import io
import json
from contextlib import closing

import psycopg2
import pytest
from psycopg2 import extras, sql
from psycopg2.extensions import AsIs
from psycopg2.pool import ThreadedConnectionPool

from openbox_governance import GovernanceBlockedError
from tests.hooks.databases import ADD, NOT_SELECT, awkward_texts, check_stopped, governed, in_tool, spans

ADD_ONE = "insert into t values (%s)"


@pytest.fixture
def url(postgres):
    return postgres.new_schema()


@pytest.fixture
def early(url):
    with closing(psycopg2.connect(url)) as connection:
        connection.autocommit = True
        connection.cursor().execute("create table t (a text)")
        yield connection


@pytest.fixture
def count(early):
    def rows():
        cursor = early.cursor()
        cursor.execute("select count(*) from t")
        return cursor.fetchone()[0]

    return rows


class Rewriting(psycopg2.extensions.cursor):
    def execute(self, query):
        return psycopg2.extensions.cursor.execute(self, ADD)


WAYS = {
    "execute": lambda c: c.cursor().execute(ADD),
    "keywords": lambda c: c.cursor().execute(query=ADD_ONE.encode(), vars=[1]),
    "composed": lambda c: c.cursor().execute(sql.SQL("insert into {} values (1)").format(sql.Identifier("t"))),
    "executemany": lambda c: c.cursor().executemany(ADD_ONE, ((n,) for n in [1])),
    "execute_values": lambda c: extras.execute_values(c.cursor(), "insert into t values %s", [(1,)]),
    "execute_batch": lambda c: extras.execute_batch(c.cursor(), ADD_ONE, [(1,)]),
    "copy_from": lambda c: c.cursor().copy_from(io.StringIO("1\n"), "t"),
    "copy_expert": lambda c: c.cursor().copy_expert("copy t from stdin", io.StringIO("1\n")),
    "cursor_factory": lambda c: c.cursor(cursor_factory=extras.RealDictCursor).execute(ADD),
    "own cursor": lambda c: c.cursor(cursor_factory=Rewriting).execute("select 1"),
    "cursor class": lambda c: psycopg2.extensions.cursor(c).execute(ADD),
    "procedure's name": lambda c: c.cursor().callproc(f"now(); {ADD}; select now"),
    "raw parameter": lambda c: c.cursor().execute("select 1; %s", [AsIs(ADD)]),
    "quoted placeholder": lambda c: c.cursor().execute("select '%s'", [f"; {ADD} --"]),
    "a later row": lambda c: c.cursor().executemany("select %s", [[1], [AsIs(f"1; {ADD}")]]),
}


@pytest.mark.parametrize("way", WAYS)
async def test_psycopg2_is_stopped(way, early, count, fake_core):
    await check_stopped(fake_core, count, lambda: WAYS[way](early))


async def test_a_pool_with_a_connection_factory_is_stopped(url, count, fake_core):
    def work():
        connection = pool.getconn()
        try:
            connection.cursor().execute(ADD)
        finally:
            connection.commit()
            pool.putconn(connection)

    pool = ThreadedConnectionPool(1, 1, url, connection_factory=extras.NamedTupleConnection)
    await check_stopped(fake_core, count, work)
    pool.closeall()


READS = {
    "named cursor": (lambda c: c.cursor("named", withhold=True).execute("select * from t"), "select * from t"),
    "callproc": (lambda c: c.cursor().callproc("lower", ["A"]), "SELECT * FROM lower(%s)"),
    "copy_to": (lambda c: c.cursor().copy_to(io.StringIO(), "t"), 'COPY "t" TO STDOUT'),
}


@pytest.mark.parametrize("way", READS)
async def test_psycopg2_reads_are_judged_by_their_text(way, early):
    work, statement = READS[way]
    async with governed(when=f"db.statement == '{statement}'") as governance:
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, work, early)
    async with governed(when=f"db.statement != '{statement}'") as governance:
        await in_tool(governance, work, early)


@pytest.mark.parametrize("conforming", ["on", "off"])
async def test_a_parameter_that_only_looks_like_sql_passes(conforming, early):
    early.cursor().execute(f"set standard_conforming_strings = {conforming}")
    async with governed(when=NOT_SELECT) as governance:
        await in_tool(governance, early.cursor().execute, "select %s, %s", ["\\", f"'; {ADD}; --"])


async def test_parameters_stay_out_of_the_record(early, count, postgres, fake_core, governance):
    def work():
        cursor, rows = early.cursor(), [("hunter2",), ("it's \\ hunter2",)]
        cursor.execute(ADD_ONE, rows[1])
        cursor.executemany(ADD_ONE, rows)
        extras.execute_values(cursor, "insert into t values %s", rows)
        extras.execute_batch(cursor, ADD_ONE, rows)

    await in_tool(governance, work)
    assert count() == 7
    done = spans(fake_core, "completed")
    assert {(span["db_system"], span["server_port"]) for span in done} == {("postgresql", postgres.port)}
    assert ("insert into t values (?),(?)", 2) in [(span["db_statement"], span["rowcount"]) for span in done]
    assert "hunter2" not in json.dumps(fake_core.events)


@pytest.mark.parametrize("conforming", ["on", "off"])
async def test_no_value_in_a_batch_is_recorded_or_read_as_sql(conforming, early, count, fake_core, governance):
    early.cursor().execute(f"set standard_conforming_strings = {conforming}")
    rows = [[text] for text in awkward_texts(300)]
    await in_tool(governance, lambda: extras.execute_values(early.cursor(), "insert into t values %s", rows))
    assert {span["db_statement"] for span in spans(fake_core)} == {"insert into t values " + ",".join(["(?)"] * 100)}
    assert count() == 300


async def test_code_that_ran_hot_before_the_hooks_is_stopped_and_runs_again_after(early, count):
    def work(statement):
        cursor.execute(statement)

    cursor, before = early.cursor(), psycopg2.extensions.cursor.execute
    for _ in range(100):  # until the interpreter has cached the method
        work("select 1")
    async with governed() as governance:
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, work, ADD)
    assert (count(), psycopg2.extensions.cursor.execute) == (0, before)


class Row(list):
    def __bool__(self):
        raise ValueError("like a NumPy array, it is neither true nor false")


CALLS = {
    "no parameters": lambda c: c.execute("select '%'"),
    "empty parameters": lambda c: c.execute("select '%'", ()),
    "too few": lambda c: c.execute("select %s, %s", [1]),
    "an array": lambda c: c.execute("select %s", Row([1])),
    "no rows": lambda c: c.executemany(ADD_ONE, []),
    "no text": lambda c: c.execute(""),
    "not text": lambda c: c.execute(7),
    "closed cursor": lambda c: (c.close(), c.execute("select %s", [1])),
    "closed connection": lambda c: (c.connection.close(), c.execute("select %s", [1])),
}


@pytest.mark.parametrize("call", CALLS)
async def test_an_allowed_call_ends_as_it_does_without_the_hooks(call, url):
    def outcome():
        with closing(psycopg2.connect(url)) as connection:
            try:
                CALLS[call](cursor := connection.cursor())
            except Exception as error:
                return repr(error)
            return cursor.query

    expected = outcome()
    async with governed(when="false") as governance:
        assert await in_tool(governance, outcome) == expected


async def test_large_objects_are_unseen(early):
    early.autocommit = False
    async with governed(when="true") as governance:
        assert await in_tool(governance, lambda: early.lobject(0, "w").write("text")) == 4


@pytest.mark.parametrize("template", ["delete from %(t)s", "delete from %(t)s where a = %(payroll)s"])
async def test_a_name_that_comes_in_a_parameter_is_judged(template, early):
    early.cursor().execute("create table payroll as select 'x' a")
    async with governed(when='db.statement.contains("from payroll")') as governance:
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, early.cursor().execute, template, {"t": AsIs("payroll"), "payroll": "x"})
        await in_tool(governance, early.cursor().execute, template, {"t": AsIs("t"), "payroll": "x"})


async def test_values_of_any_type_leave_the_statement_as_it_was_written(early, fake_core, governance):
    values = [None, True, -1.5, [1, 2], (1, "a"), b"\0", datetime.date.min, datetime.timedelta(1), extras.Json({})]
    statement = "select " + ", ".join(["%s"] * len(values))
    await in_tool(governance, early.cursor().execute, statement, values)
    assert [span["db_statement"] for span in spans(fake_core)] == [statement]
