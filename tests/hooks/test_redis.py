"""redis-py, blocking and asyncio, against a real Redis."""

import inspect
import json
import socket

import pytest
import redis
import redis.asyncio

from openbox_governance import Governance, GovernanceBlockedError
from tests.hooks.databases import awkward_texts, governed, in_tool, spans

SCRIPT = "return redis.call('del', KEYS[1])"


async def done(result):
    return await result if inspect.isawaitable(result) else result


@pytest.fixture
def target(redis_server):
    with redis.Redis(**redis_server, db=1) as client:
        client.flushall()
        client.set("kept", 1)
        yield client


@pytest.fixture(params=[redis, redis.asyncio], ids=["blocking", "asyncio"])
async def connect(request, redis_server, target):
    made = []

    def client(**options):
        made.append(request.param.Redis(**redis_server | {"db": 1} | options))
        return made[-1]

    yield client
    for one in made:
        await done(getattr(one, "aclose", one.close)())


def hosts(*allowed):
    rule = {"id": "hosts", "event": "http", "when": f"!(http.host in {json.dumps(allowed)})", "verdict": "block"}
    return Governance(policy={"rules": [rule]}, store="store.db")


async def watching(client):
    pipeline = client.pipeline()
    try:
        await done(pipeline.watch("kept"))
        await done(pipeline.delete("kept"))
    finally:
        await done(pipeline.reset())


async def on_the_connection(client):
    connection = await done(client.connection_pool.get_connection())
    await done(connection.send_command("del", "kept"))
    await done(connection.read_response())


WAYS = {
    "command": lambda c: c.flushall(),
    "lower case": lambda c: c.execute_command(b"del kept"),
    "pipeline": lambda c: c.pipeline(transaction=False).get("kept").delete("kept").execute(),
    "transaction": lambda c: c.pipeline().get("kept").delete("kept").execute(),
    "watching": watching,
    "eval": lambda c: c.eval(SCRIPT, 1, "kept"),
    "script": lambda c: c.register_script(SCRIPT)(keys=["kept"]),
    "connection": on_the_connection,
}


@pytest.mark.parametrize("way", WAYS)
async def test_redis_is_stopped(way, connect, target, fake_core):
    client = connect()
    async with governed(when='!(db.operation in ["GET", "WATCH"])') as governance:
        with pytest.raises(GovernanceBlockedError, match="no-writes"):
            await in_tool(governance, WAYS[way], client)
    assert await done(client.get("kept")) == b"1"
    async with Governance(**fake_core.options) as governance:
        await in_tool(governance, WAYS[way], client)
    assert target.get("kept") is None
    assert len(spans(fake_core)) == len(spans(fake_core, "completed")) > 0
    fake_core.assert_closed()


@pytest.mark.parametrize("transaction", [True, False])
async def test_no_command_of_a_refused_pipeline_is_sent(transaction, connect, target):
    pipeline = connect().pipeline(transaction).set("new", 1).delete("other").delete("kept")
    async with governed(when='db.statement == "DEL kept"') as governance:
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, pipeline.execute)
    assert target.keys() == [b"kept"]


async def test_a_limit_counts_each_command_of_a_pipeline(connect, target):
    rule = {"id": "few", "event": "db", "limit": {"max": 2}, "verdict": "block"}
    with Governance(policy={"rules": [rule]}, store="store.db") as governance:
        await in_tool(governance, connect().pipeline().set("a;SET a;SET", 1).set("b", 1).execute)
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, connect().pipeline().set("c", 1).set("d", 1).set("e", 1).execute)
    assert target.dbsize() == 3


async def test_signing_in_health_checks_and_multi_need_no_rule(connect):
    client = connect(client_name="agent", health_check_interval=600)
    async with governed(when='db.operation != "GET"') as governance:
        assert await in_tool(governance, client.get, "kept") == b"1"
        client.connection_pool._available_connections[0].next_health_check = 0
        assert await in_tool(governance, client.pipeline().get("kept").execute) == [b"1"]
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, client.ping)


async def test_publishing_and_subscribing_are_stopped_and_unsubscribing_is_not(connect, target):
    client = connect()
    subscriber = client.pubsub()
    await done(subscriber.subscribe("old"))
    await done(subscriber.get_message(timeout=30))
    async with governed(when="true") as governance:
        for work in (lambda: subscriber.subscribe("new"), lambda: client.publish("old", "hello")):
            with pytest.raises(GovernanceBlockedError):
                await in_tool(governance, work)
        await in_tool(governance, subscriber.unsubscribe)
    assert (await done(subscriber.get_message(timeout=30)))["type"] == "unsubscribe"
    assert target.pubsub_channels() == []


async def test_host_rules_stop_redis_on_a_pooled_connection(connect, target):
    client = connect()
    await done(client.ping())
    async with hosts("api.example.com") as governance:
        with pytest.raises(GovernanceBlockedError, match="hosts"):
            await in_tool(governance, client.flushall)
    assert target.get("kept") == b"1"


async def test_host_rules_stop_redis_before_it_connects(connect, web):
    async with hosts("api.example.com") as governance:
        with pytest.raises(GovernanceBlockedError, match="hosts"):
            await in_tool(governance, connect(port=web.port, socket_timeout=0.1, retry=None).flushall)
    assert web.untouched


async def test_host_rules_judge_a_socket_that_a_redis_callback_opens(target, web):
    def callback(pipeline):
        socket.create_connection(("127.0.0.1", web.port)).close()

    rule = {"id": "web", "event": "http", "when": f'http.url == "tcp://127.0.0.1:{web.port}/"', "verdict": "block"}
    async with Governance(policy={"rules": [rule]}, store="store.db") as governance:
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, target.transaction, callback)
    assert web.untouched


async def test_the_server_is_judged_by_name_once_in_each_call(connect, redis_server, fake_core, governance):
    async def work():
        for _ in range(2):
            await done(client.get("kept"))

    client = connect(host="localhost")
    for _ in range(2):
        await in_tool(governance, work)
    seen = [s["http_url"] for e in fake_core.find(hook="http_request") for s in e["spans"] if s["stage"] == "started"]
    assert seen == [f"tcp://localhost:{redis_server['port']}/"] * 2


async def test_the_record_has_keys_and_errors_but_no_value_or_password(connect, fake_core, governance):
    async def work():
        client = connect()
        await done(client.auth("hunter2"))
        await done(client.mset({"a": "hunter2", "b\nDEL c": b"\xff\r\nhunter2"}))
        await done(client.config_set("masterauth", "hunter2"))
        await done(client.eval("return 1", 1, "a", "hunter2"))
        with pytest.raises(redis.ResponseError):
            await done(client.lpush("a", "hunter2"))

    await in_tool(governance, work)
    assert sorted((span["db_statement"], span["error"]) for span in spans(fake_core, "completed")) == [
        ("AUTH ?", None),
        ("CONFIG SET masterauth ?", None),
        ('EVAL "return 1" 1 a ?', None),
        ("LPUSH a ?", "ResponseError"),
        ('MSET a ? "b\\nDEL c" ?', None),
    ]
    assert "hunter2" not in json.dumps(fake_core.events)


async def test_no_key_or_value_is_read_as_a_command(connect, target, fake_core, governance):
    pipeline, values = connect().pipeline(), awkward_texts(300)
    for value in values:
        pipeline.set(value.replace("hunter2", "key"), value)
    await in_tool(governance, pipeline.execute)
    (span,) = spans(fake_core)
    assert [(line[:4], line[-2:]) for line in span["db_statement"].splitlines()] == [("SET ", " ?")] * 300
    assert target.dbsize() == len(set(values)) + 1


@pytest.mark.parametrize("data", [b"FLUSHALL\r\n", b"*1\r\n$8\r\nFLUSH"])
async def test_bytes_that_are_no_whole_command_are_refused(data, connect, target):
    connection = await done(connect().connection_pool.get_connection())
    async with governed(when='db.operation == "FLUSHALL"') as governance:
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, connection.send_packed_command, [data])
    assert target.get("kept") == b"1"
