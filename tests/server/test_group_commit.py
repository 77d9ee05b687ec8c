"""Requests that arrive at once share a transaction, and nothing else."""

import asyncio
import contextlib
import random
import sqlite3
import uuid

import pytest

from openbox_governance import audit
from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.engine.runs import NotYours
from openbox_governance.protocol.reading import BadEvent
from openbox_governance.server.group_commit import MOST, MOST_BYTES, GroupCommit
from openbox_governance.server.service import Service
from openbox_governance.store import StoreError, keys, open_store, records
from openbox_governance.store.database import BadData, Unavailable
from tests.serving import tool_start

CAP = {"rules": [{"id": "cap", "tool": "pay", "limit": {"sum": "args.amount", "max": 100}, "verdict": "block"}]}


@pytest.fixture
def service(store_address):
    with open_store(store_address) as store:
        yield Service(Engine(LivePolicy(CAP), store))


def pay(run_id, amount=1, activity_id="call"):
    return tool_start("pay", {"amount": amount}, run_id, activity_id)


def at_once(service, sent):
    return asyncio.gather(*(service.verdict(*each) for each in sent), return_exceptions=True)


def kept(store, run_id):
    with store.read() as tx:
        return [record.verdict for record in records.of_run(tx, run_id)]


async def test_events_that_arrive_together_cannot_pass_a_limit_together(service):
    replies = await at_once(service, [(pay(f"run {n}", 30), "a") for n in range(10)])
    assert [reply["verdict"] for reply in replies].count("allow") == 3


async def test_a_retry_that_arrives_beside_its_first_attempt_counts_once(service):
    replies = await at_once(service, [(pay("run", 60), "a")] * 2)
    assert [reply["verdict"] for reply in replies] == ["allow", "allow"]
    assert kept(service.store, "run") == ["allow"]


@pytest.mark.parametrize("seed", range(3))
async def test_a_bad_event_fails_alone_and_its_neighbours_count_once(service, seed):
    await service.verdict(pay("theirs", 0), "b")
    kinds = random.Random(seed).choices(["good", "malformed", "foreign"], [8, 1, 1], k=MOST + 20)
    events = {"malformed": {"event_type": "ActivityStarted"}, "foreign": pay("theirs", 50, "other call")}
    replies = await at_once(service, [(events.get(kind) or pay(f"run {n}"), "a") for n, kind in enumerate(kinds)])
    for n, (kind, reply) in enumerate(zip(kinds, replies, strict=True)):
        assert type(reply) is {"good": dict, "malformed": BadEvent, "foreign": NotYours}[kind]
        assert kept(service.store, f"run {n}") == ["allow"] * (kind == "good")
    left = 100 - kinds.count("good")
    assert (await service.verdict(pay("too much", left + 1), "a"))["verdict"] == "block"
    assert (await service.verdict(pay("the rest", left), "a"))["verdict"] == "allow"
    assert audit.verify(service.store).ok


@pytest.mark.only_on("sqlite", "PostgreSQL has its own in test_shared_groups.py")
async def test_no_verdict_is_given_for_a_group_whose_commit_fails(service, monkeypatch):
    def full_disk(connection):
        raise sqlite3.OperationalError("database or disk is full")

    await service.verdict(pay("first"), "a")
    with monkeypatch.context() as patched:
        patched.setattr("openbox_governance.store.sqlite.Connection.commit", full_disk)
        replies = await at_once(service, [(pay(f"run {n}"), "a") for n in range(3)])
    assert [type(reply) for reply in replies] == [StoreError] * 3
    assert [kept(service.store, f"run {n}") for n in range(3)] == [[]] * 3


@pytest.mark.only_on("sqlite", "PostgreSQL has its own in test_shared_groups.py")
@pytest.mark.parametrize("metadata", [{}, {"resumes": "call"}])
async def test_a_group_is_one_commit_and_durable_if_any_of_it_uses_an_approval(service, metadata):
    await service.verdict(pay("first"), "a")
    statements = []
    with service.store.read() as connection:
        connection.set_trace_callback(statements.append)
    statements.clear()
    await at_once(service, [(pay("a"), "a"), (pay("b") | {"metadata": metadata}, "a"), (pay("c"), "a")])
    assert statements.count("BEGIN IMMEDIATE") == 1
    assert ("PRAGMA synchronous = FULL" in statements) == bool(metadata)


@pytest.mark.only_on("sqlite", "only a local store is locked as a whole")
async def test_all_that_queue_for_a_locked_store_share_one_wait(service, store_address, monkeypatch):
    monkeypatch.setattr("openbox_governance.server.service.WAIT_SECONDS", 0.3)
    await service.verdict(pay("first"), "a")
    with contextlib.closing(sqlite3.connect(store_address, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        async with asyncio.timeout(0.3 * MOST / 2):
            replies = await at_once(service, [(pay(f"run {n}"), "a") for n in range(MOST + 2)])
        with pytest.raises(StoreError, match="locked"):
            await service.poll("first", "call", "a")
    assert {type(reply) for reply in replies} == {Unavailable}
    await service.verdict(pay("last"), "a")
    assert audit.verify(service.store).records == 2


@pytest.mark.only_on("sqlite", "PostgreSQL has its own in test_shared_groups.py")
async def test_an_event_that_the_store_refuses_fails_alone(service):
    with service.store.write() as tx:
        tx.execute("CREATE TRIGGER no BEFORE INSERT ON runs WHEN new.run_id = 'bad' BEGIN SELECT RAISE(FAIL, ''); END")
    replies = await at_once(service, [(pay(run_id), "a") for run_id in ("before", "bad", "after")])
    assert [type(reply) for reply in replies] == [dict, BadData, dict]


async def test_each_event_of_a_group_keeps_its_own_owner_and_verdict(service):
    replies = await at_once(service, [(pay("mine", 101), "a"), (pay("theirs"), "b")])
    assert [reply["verdict"] for reply in replies] == ["block", "allow"]
    replies = await at_once(service, [(pay("mine", 1, "next"), "b"), (pay("theirs", 1, "next"), "b")])
    assert [type(reply) for reply in replies] == [NotYours, dict]


async def test_keys_that_are_looked_up_together_each_find_their_own(service):
    with service.store.write() as tx:
        made = [keys.create(tx, role, role) for role in keys.ROLES]
    asked = [*made, (None, "obx_live_wrong"), *reversed(made)]
    assert await asyncio.gather(*(service.key_for(secret) for _, secret in asked)) == [key for key, _ in asked]


async def test_a_caller_that_gives_up_or_a_group_that_fails_leaves_the_others_answered():
    async def double(numbers):
        if 0 in numbers:
            raise StoreError("down")
        return [2 * number for number in numbers]

    together = GroupCommit(double)
    answers = [together.ask(number) for number in range(MOST + 2)]
    answers[MOST].cancel()
    results = await asyncio.gather(*answers, return_exceptions=True)
    assert {type(result) for result in results[:MOST]} == {StoreError}
    assert (results[-1], await together.ask(4)) == (2 * (MOST + 1), 8)


async def test_large_requests_make_small_groups():
    async def with_its_group(sizes):
        return [len(sizes)] * len(sizes)

    together = GroupCommit(with_its_group)
    sizes = [MOST_BYTES // 2] * 4 + [MOST_BYTES + 1] + [1] * 3
    assert await asyncio.gather(*(together.ask(size, size) for size in sizes)) == [2, 2, 2, 2, 1, 3, 3, 3]


@pytest.mark.only_on("sqlite", "PostgreSQL has its own in test_shared_groups.py")
def test_an_event_weighs_as_much_as_its_body(serving, monkeypatch):
    served, ask, sizes = serving(), GroupCommit.ask, []
    monkeypatch.setattr(GroupCommit, "ask", lambda self, asked, size=0: sizes.append(size) or ask(self, asked, size))
    assert len(served.evaluate(pay("run")).request.content) == sum(sizes)


@pytest.mark.only_on("sqlite", "one store is enough")
async def test_an_events_id_is_the_uuid_that_earlier_versions_gave_it(service):
    for n, reply in enumerate(await at_once(service, [(pay(f"run {n}"), "a") for n in range(40)])):
        with service.store.read() as tx:
            (record,) = records.of_run(tx, f"run {n}")
        name = ascii(f"a {record.event_key} {record.body['sent']}")
        assert reply["governance_event_id"] == str(uuid.uuid5(uuid.NAMESPACE_URL, name))
