"""Database work under a real Agent-RT loop."""

import asyncio
import sqlite3
from collections import Counter
from contextlib import closing

import httpx
import psycopg

from openbox_governance import OpenBoxAgentRTGovernance
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user

RUNS = 50


async def test_fifty_concurrent_runs_have_every_span_on_the_right_activity(fake_core, governance, web, postgres):
    url = postgres.new_database()
    together = asyncio.Barrier(RUNS)

    def read(mark):
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute(f"select '{mark}'")

    async def work(args):
        await together.wait()
        await client.get(f"{web.url}/{args['mark']}")
        await shared.execute(f"insert into t values ('{args['mark']}')")
        await asyncio.to_thread(read, args["mark"])

    def run(number):
        steps = [call("first", mark=f"first-{number}"), call("second", mark=f"second-{number}"), "done"]
        return governance.govern_loop(loop_of(steps, tools)).run(AGENT, user())

    tools = Tools(first=work, second=work)
    marks = sorted(f"{tool}-{number}" for tool in ("first", "second") for number in range(RUNS))
    async with (
        httpx.AsyncClient(trust_env=False, timeout=60) as client,
        await psycopg.AsyncConnection.connect(url, autocommit=True) as shared,
    ):
        await shared.execute("create table t (mark text)")
        await asyncio.gather(*map(run, range(RUNS)))
        assert sorted(mark for (mark,) in await (await shared.execute("select * from t")).fetchall()) == marks
    assert sorted(path[1:] for path in web.paths) == marks

    expected = Counter()
    for start in fake_core.find(tool="first") + fake_core.find(tool="second"):
        mark = start["activity_input"][0]["mark"]
        for target in (f"{web.url}/{mark}", f"insert into t values ('{mark}')", f"select '{mark}'"):
            expected.update((start["run_id"], start["activity_id"], target, s) for s in ("started", "completed"))
    seen = Counter(
        (event["run_id"], event["activity_id"], span.get("http_url") or span["db_statement"], span["stage"])
        for event in fake_core.find(hook="http_request") + fake_core.find(hook="db_query")
        for span in event["spans"]
    )
    assert len(expected) == RUNS * 2 * 3 * 2
    assert seen == expected
    fake_core.assert_closed()


async def test_a_model_calls_statements_are_only_recorded(fake_core):
    loop = loop_of(["done"])
    complete = loop.provider.complete

    async def caching(*args, **kwargs):
        connection.execute("create table cache (a)")
        return await complete(*args, **kwargs)

    loop.provider.complete = caching
    fake_core.on(hook="db_query").block()
    async with OpenBoxAgentRTGovernance(**fake_core.options) as governance:
        with closing(sqlite3.connect(":memory:")) as connection:
            await governance.govern_loop(loop).run(AGENT, user())
            assert connection.execute("select * from cache").fetchall() == []
    assert [event["activity_type"] for event in fake_core.find(hook="db_query")] == ["llm_call"] * 2
