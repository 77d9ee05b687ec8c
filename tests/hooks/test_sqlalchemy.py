"""SQLAlchemy on each driver: its own housekeeping needs no rule, and everything else is judged."""

import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

from openbox_governance import Governance, GovernanceBlockedError
from tests.hooks.databases import NOT_SELECT, governed, in_tool

# With each, a statement that SQLAlchemy itself sends on that driver.
DRIVERS = {
    "sqlite": "PRAGMA read_uncommitted = 0",
    "postgresql+psycopg": "show standard_conforming_strings",
    "postgresql+psycopg_async": "show standard_conforming_strings",
    "postgresql+psycopg2": "show standard_conforming_strings",
    "postgresql+asyncpg": "show standard_conforming_strings",
    "mysql+pymysql": "SET NAMES utf8mb4",
}


class Database:
    def __init__(self, driver, url, **options):
        self.own_statement, self.is_async = DRIVERS[driver], "async" in driver
        create = create_async_engine if self.is_async else sqlalchemy.create_engine
        self.engine = create(url, pool_pre_ping=True, isolation_level="SERIALIZABLE", **options)
        self.events = getattr(self.engine, "sync_engine", self.engine)

    async def run(self, work):
        use = work if callable(work) else lambda connection: connection.exec_driver_sql(work)
        if not self.is_async:
            with self.engine.begin() as connection:
                return use(connection)
        async with self.engine.begin() as connection:
            return await connection.run_sync(use)

    async def dispose(self):
        await self.engine.dispose() if self.is_async else self.engine.dispose()


@pytest.fixture(params=DRIVERS)
async def database(request):
    driver, url, options = request.param, "sqlite:///shop.db", {}
    if driver.startswith("postgresql"):
        url = request.getfixturevalue("postgres").url.replace("postgresql", driver)
    elif driver.startswith("mysql"):
        url, options = f"{driver}://", {"connect_args": request.getfixturevalue("mariadb")}
    made = Database(driver, url, **options)
    yield made
    await made.dispose()


async def test_a_select_passes_a_select_only_rule(database):
    async with governed(when=NOT_SELECT) as governance:
        for _ in range(2):  # the second takes the connection from the pool, which pings it
            assert (await in_tool(governance, database.run, "select 7")).scalar() == 7


async def test_a_tools_own_statements_are_judged_even_in_sqlalchemys_words(database):
    async with governed(when=NOT_SELECT) as governance:
        for statement in ("create temporary table u (a int)", database.own_statement, "COMMIT;", ";"):
            with pytest.raises(GovernanceBlockedError):
                await in_tool(governance, database.run, statement)


@pytest.mark.parametrize("event", ["connect", "do_execute"])
async def test_a_listeners_statements_are_judged(event, database):
    def listener(first, *_):
        heard.append(event)
        (first if event == "do_execute" else first.cursor()).execute(database.own_statement)

    heard = []
    sqlalchemy.event.listen(database.events, event, listener)
    async with governed(when=NOT_SELECT) as governance:
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, database.run, "select 7")
    assert heard == [event]


@pytest.mark.parametrize("database", ["sqlite", "mysql+pymysql"], indirect=True)
async def test_the_read_only_starter_lets_a_tool_inspect_tables(database, request):
    def inspect(connection):
        inspector = sqlalchemy.inspect(connection)
        return inspector.has_table("t"), [column["name"] for column in inspector.get_columns("t")]

    await database.run("create table t (a int)")
    await database.dispose()
    starter = request.config.rootpath / "openbox_governance/authoring/starters/read-only-database.yaml"
    async with Governance(policy=str(starter), store="store.db") as governance:
        assert await in_tool(governance, database.run, inspect) == (True, ["a"])
        with pytest.raises(GovernanceBlockedError, match="read-only"):
            await in_tool(governance, database.run, "PRAGMA user_version(7)")
