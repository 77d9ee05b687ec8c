"""On PostgreSQL, events share a commit unless that would make them wait for one of the others."""

import asyncio

import pytest

from openbox_governance import audit
from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.engine.runs import NotYours
from openbox_governance.server import shared_groups
from openbox_governance.server.service import Service
from openbox_governance.store import StoreError, open_store, records
from openbox_governance.store.postgres_connections import TimedOut
from openbox_governance.store.postgres_transaction import PostgresTransaction
from tests.server.test_group_commit import CAP, at_once, kept, pay
from tests.server.test_load import PAIRS
from tests.serving import tool_start
from tests.store.test_postgres import run_in

pytestmark = pytest.mark.only_on("postgresql", "a local store has one lane, and its groups are judged on the loop")

# These lanes are one set.
RUNS = [run_in(lane) for lane in (0, 4, 8, 12)]


@pytest.fixture
async def service(store_address, monkeypatch):
    monkeypatch.setattr("openbox_governance.server.workers.HEAVY_SECONDS", 60)
    with open_store(store_address) as store:
        service = Service(Engine(LivePolicy({"rules": [*CAP["rules"], PAIRS]}), store))
        await service.verdict(pay("first", 0), "a")
        yield service


@pytest.fixture
def commits(service, monkeypatch):
    """For each commit, the lanes that it held."""
    held, commit = [], PostgresTransaction.commit
    monkeypatch.setattr(PostgresTransaction, "commit", lambda tx: commit(tx) or held.append(sorted(tx.cache.lanes)))
    return held


async def test_agents_share_commits_that_leave_most_lanes_to_other_replicas(service, commits):
    replies = await at_once(service, [(tool_start("x", run_id=run_in(lane)), str(lane)) for lane in range(16)])
    assert {reply["verdict"] for reply in replies} == {"allow"}
    assert sorted(commits) == [list(range(first, 16, 4)) for first in range(4)]


async def test_no_verdict_is_given_for_a_group_whose_commit_fails(service):
    with service.store.write() as tx:
        tx.execute("CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$")
        tx.execute(
            "CREATE CONSTRAINT TRIGGER no AFTER INSERT ON records INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION no()"
        )
    replies = await at_once(service, [(pay(run_id), "a") for run_id in RUNS])
    assert [type(reply) for reply in replies] == [StoreError] * 4
    assert audit.verify(service.store).records == 1


async def test_a_group_that_was_kept_but_not_answered_counts_once(service, monkeypatch):
    def unanswered(tx, commit=PostgresTransaction.commit):
        commit(tx)
        monkeypatch.setattr(PostgresTransaction, "commit", commit)
        raise TimedOut

    monkeypatch.setattr(PostgresTransaction, "commit", unanswered)
    replies = await at_once(service, [(pay(run_id, 30), "a") for run_id in RUNS])
    assert [reply["verdict"] for reply in replies] == ["allow"] * 3 + ["block"]
    assert [kept(service.store, run_id) for run_id in RUNS] == [["allow"]] * 3 + [["block"]]


async def test_a_lane_that_is_held_for_long_keeps_only_its_own_events_waiting(service, monkeypatch):
    monkeypatch.setattr(shared_groups, "GROUP_SECONDS", 60)
    with service.store.write() as held:
        records.lock_lane(held, 4)
        asked = [asyncio.create_task(service.verdict(pay(run_id), "a")) for run_id in RUNS]
        waiting = asked.pop(1)
        async with asyncio.timeout(5):
            assert [reply["verdict"] for reply in await asyncio.gather(*asked)] == ["allow"] * 3
        assert not waiting.done()
    assert (await waiting)["verdict"] == "allow"


async def test_the_others_still_share_commits_beside_a_bad_event(service, commits):
    sent = [(pay(run_id), owner) for run_id, owner in zip(RUNS[1:], "bcd", strict=True)]
    await service.verdict(pay(RUNS[0]), "a")
    commits.clear()
    replies = await at_once(service, [(pay(RUNS[0], 1, "next"), "intruder"), *sent])
    assert [type(reply) for reply in replies] == [NotYours, dict, dict, dict]
    assert commits == [[4], [8, 12]]


async def test_a_costly_condition_is_worked_out_alone_and_its_agent_stays_out_of_groups(service, commits, monkeypatch):
    monkeypatch.setattr(shared_groups, "ALONE_SECONDS", 60)
    costly = tool_start("pairs", {"n": list(range(100))}, RUNS[0])
    replies = await at_once(service, [(costly, "costly"), *((pay(run_id), "a") for run_id in RUNS[1:])])
    assert [reply["verdict"] for reply in replies] == ["allow"] * 4
    assert commits == [[4, 8, 12], [0]]
    await at_once(service, [(pay(RUNS[0], 1, "next"), "costly"), (pay(RUNS[1], 1, "next"), "a")])
    assert sorted(commits[2:]) == [[0], [4]]
