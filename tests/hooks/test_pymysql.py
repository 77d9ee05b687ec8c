"""PyMySQL against a real MariaDB, which also says what each piece of tricky text really does."""

import json
import sys

import pymysql
import pytest
from pymysql.constants import CLIENT

from openbox_governance import GovernanceBlockedError
from tests.hooks.databases import ADD, NOT_SELECT, awkward_texts, check_stopped, governed, in_tool, spans

ADD_ONE = "insert into t values (%s)"


@pytest.fixture
def early(mariadb):
    with pymysql.connect(**mariadb, autocommit=True, client_flag=CLIENT.MULTI_STATEMENTS) as connection:
        connection.query("create table t (a blob) engine=MyISAM")
        yield connection


@pytest.fixture
def count(early):
    return lambda: early.query("select * from t")


def run(connection, *args, kind=None):
    with connection.cursor(kind) as cursor:
        cursor.execute(*args)


WAYS = {
    "execute": lambda c: run(c, ADD),
    "parameters": lambda c: run(c, ADD_ONE, [b"\xff"]),
    "bytes": lambda c: run(c, ADD.encode()),
    "query": lambda c: c.query(ADD),
    "unbuffered": lambda c: run(c, ADD, kind=pymysql.cursors.SSDictCursor),
    "executemany": lambda c: c.cursor().executemany(ADD_ONE, [(1,)]),
    "executemany, by the row": lambda c: c.cursor().executemany("insert into t select %s", [(1,)]),
    "quoted placeholder": lambda c: run(c, "select '%s'", [f"; {ADD}; -- "]),
}


@pytest.mark.parametrize("way", WAYS)
async def test_pymysql_is_stopped(way, early, count, fake_core):
    await check_stopped(fake_core, count, lambda: WAYS[way](early))


async def test_pymysql_as_mysqldb_is_stopped_without_a_warning(mariadb, count, fake_core, monkeypatch, recwarn):
    monkeypatch.setitem(sys.modules, "MySQLdb", None)  # so that it is taken out afterwards
    pymysql.install_as_MySQLdb()
    await check_stopped(fake_core, count, lambda: __import__("MySQLdb").connect(**mariadb, init_command=ADD).close())
    assert not [warning for warning in recwarn if "MySQLdb" in str(warning.message)]


async def test_a_procedure_is_one_call(early, fake_core, governance):
    async with governed(when='db.operation == "CALL"') as strict:
        with pytest.raises(GovernanceBlockedError):
            await in_tool(strict, early.cursor().callproc, "missing", ["hunter2"])
    assert early.query("select 1 from dual where @_missing_0 is null") == 1
    with pytest.raises(pymysql.Error):
        await in_tool(governance, early.cursor().callproc, "missing", ["hunter2"])
    assert [span["db_statement"] for span in spans(fake_core)] == ["CALL missing(%s)"]


HIDDEN = [
    ("", f"select 1 # '\n; {ADD}"),
    ("", f"select 1--1; {ADD}"),
    ("", f"select 1 --\x01'\n; {ADD}"),
    ("", f"select 1 as `'`; {ADD}"),
    ("", f"select 2*/* ' */3; {ADD}"),
    ("", f"/*! {ADD} */"),
    ("", f"/*M!100000 {ADD} */"),
    ("", f"select 1 /*!999999 ' */; {ADD}"),
    ("", f"/*!999999 /* a */ select */ /*!40000 {ADD} */"),
    ("", "".join(f"/*!99999{n} select */" for n in range(6)) + ADD),
    ("", f"select '\\''; {ADD}"),
    ("NO_BACKSLASH_ESCAPES", f"select '\\'; {ADD}"),
    ("ANSI_QUOTES", f"""select '\\'' as "\\"; {ADD}"""),
    ("", f"set statement max_statement_time = 9 for {ADD}"),
    ("", f"begin not atomic {ADD}; end"),
    ("", "analyze insert into t select 1"),
]


@pytest.mark.parametrize(("mode", "text"), HIDDEN)
async def test_an_insert_that_the_server_finds_in_the_text_is_stopped(mode, text, early, count):
    run(early, "set sql_mode = %s", [mode])
    async with governed() as governance:
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, run, early, text)
    assert count() == 0
    run(early, text)
    assert count() == 1


@pytest.mark.parametrize("mode", ["", "NO_BACKSLASH_ESCAPES"])
async def test_a_parameter_that_only_looks_like_sql_passes(mode, early):
    run(early, "set sql_mode = %s", [mode])
    async with governed(when=NOT_SELECT) as governance:
        for values in (["\\", f"; {ADD}; -- "], ["a", f"it's; {ADD}"]):
            await in_tool(governance, run, early, "select %s, %s", values)


@pytest.mark.parametrize("mode", ["", "NO_BACKSLASH_ESCAPES"])
async def test_no_value_in_a_batch_is_recorded_or_read_as_sql(mode, early, count, fake_core, governance):
    run(early, "set sql_mode = %s", [mode])
    await in_tool(governance, early.cursor().executemany, ADD_ONE, [[text] for text in awkward_texts(300)])
    assert [span["db_statement"] for span in spans(fake_core)] == ["insert into t values " + ",".join(["(?)"] * 300)]
    assert count() == 300


async def test_a_select_writes_no_file_but_may_set_a_variable(early, tmp_path):
    async with governed(when=NOT_SELECT) as governance:
        await in_tool(governance, run, early, "select 1 into @a")
        for start in ("select 1 ", "(select 1) ", "select @a. ", "select \\N"):
            text = f"{start}into outfile '{tmp_path / 'out'}'"
            with pytest.raises(GovernanceBlockedError):
                await in_tool(governance, run, early, text)
            run(early, text)
            (tmp_path / "out").unlink()


async def test_parameters_stay_out_of_the_record(early, mariadb, fake_core, governance):
    def work():
        run(early, ADD_ONE, ["it's hunter2"])
        early.cursor().executemany(ADD_ONE, [("hunter2",), ("it's; hunter2",)])

    await in_tool(governance, work)
    done = spans(fake_core, "completed")
    assert {(s["db_statement"], s["rowcount"]) for s in done} == {(ADD_ONE, 1), ("insert into t values (?),(?)", 2)}
    assert {(s["db_system"], s["db_name"]) for s in done} == {("mysql", mariadb["database"])}
    assert "hunter2" not in json.dumps(fake_core.events)
