"""A store that is full, locked or damaged, and a clock that jumps."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import pytest

from openbox_governance import Governance
from openbox_governance.audit import Filter, newest_run, run_tree, search, verify
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.errors import Blocked, Expired, NoVerdict, WaitTimedOut
from openbox_governance.store import open_store, records, sqlite
from openbox_governance.store.database import StoreError

FILE = Path("trail.db")
DAY = 86_400
CAP = {"id": "cap", "tool": "pay", "limit": {"window": "1h", "max": 1}, "verdict": "block"}
ASK = {"id": "ask", "tool": "pay", "verdict": "require_approval"}


def governed(*rules, **options):
    """It fails open, to show that no fault of the store counts as an outage."""
    policy = {"version": 1, "rules": list(rules)}
    return Governance(policy=policy, store=str(FILE), on_api_error="fail_open", instrument=False, **options)


def payer(governance, during=lambda: None):
    paid = []

    @governance.tool
    async def pay(note=""):
        paid.append(note)
        during()
        return "x" * 50_000

    return pay, paid


def database():
    (found,) = [one for one in sqlite._open if one.where == str(FILE.absolute()) and not one._closed]
    return found


def is_whole():
    with open_store(FILE) as store:
        return verify(store).ok


@contextlib.contextmanager
def full():
    database()._connection.execute("PRAGMA max_page_count = 1")
    yield
    database()._connection.execute("PRAGMA max_page_count = 1000000")


@contextlib.contextmanager
def locked():
    with contextlib.closing(sqlite3.connect(FILE, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def deleted():
    FILE.rename("elsewhere")
    yield
    Path("elsewhere").rename(FILE)


@contextlib.contextmanager
def replaced():
    with deleted():
        FILE.write_bytes(Path("elsewhere").read_bytes())
        yield


def damaged(change):
    @contextlib.contextmanager
    def fault():
        database().forget()  # moves the log into the file
        whole = FILE.read_bytes()
        FILE.write_bytes(change(whole))
        yield
        FILE.write_bytes(whole)

    return fault


FAULTS = {
    "full": (full, "full"),
    "locked": (locked, "locked"),
    "deleted": (deleted, "deleted"),
    "replaced": (replaced, "replaced"),
    "emptied": (damaged(lambda _: b""), "emptied"),
    "truncated": (damaged(lambda whole: whole[:4096]), "malformed"),
    "garbage": (damaged(lambda whole: b"?" * len(whole)), "not a database|malformed"),
}
each_fault = pytest.mark.parametrize(("fault", "why"), FAULTS.values(), ids=FAULTS)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.02)
    monkeypatch.setattr("openbox_governance.transport.outbox.PATIENCE_SECONDS", 0.25)


@each_fault
async def test_a_failing_store_refuses_the_action_and_serves_again_when_the_fault_ends(fault, why):
    async with governed(timeout_seconds=1) as governance:
        pay, paid = payer(governance)
        await pay("before")
        with fault(), pytest.raises(NoVerdict, match=rf"trail\.db.*({why})"):
            await pay("x" * 50_000)
        await pay("after")
    assert paid == ["before", "after"]
    assert is_whole()


@each_fault
async def test_a_store_that_fails_while_a_tool_runs_does_not_cost_its_result(fault, why):
    async with governed() as governance:
        with contextlib.ExitStack() as stack:
            pay, _ = payer(governance, lambda: stack.enter_context(fault()))
            assert await pay() == "x" * 50_000
    assert governance.dropped_events == 0
    with open_store(FILE) as store:
        assert [step.outcome for step in run_tree(store, newest_run(store)).children if step.kind == "tool"] == [
            "completed"
        ]
    assert is_whole()


@pytest.mark.parametrize("change", [lambda whole: whole[:3000], lambda whole: b"?" * len(whole)])
def test_a_damaged_store_is_not_opened_or_overwritten(change):
    open_store(FILE).close()
    FILE.write_bytes(broken := change(FILE.read_bytes()))
    with pytest.raises(StoreError, match=r"trail\.db failed"):
        open_store(FILE)
    assert FILE.read_bytes() == broken


async def test_a_clock_set_back_frees_no_limit_and_breaks_no_chain(jump):
    async with governed(CAP) as governance:
        pay, paid = payer(governance)
        await pay("first")
        jump(-DAY)
        with pytest.raises(Blocked):
            await pay()
        jump(DAY)
        await pay("a day later")
        jump(0)
        with pytest.raises(Blocked):
            await pay()
    assert paid == ["first", "a day later"]
    assert is_whole()


@pytest.mark.parametrize(("seconds", "wait", "error"), [(400 * DAY, 60, Expired), (-DAY, 0.3, WaitTimedOut)])
async def test_a_wait_for_approval_ends_in_a_refusal_whichever_way_the_clock_jumps(jump, seconds, wait, error):
    async with governed(ASK, approval_poll_interval_seconds=0.01, approval_max_wait_seconds=wait) as governance:
        pay, paid = payer(governance)
        waiting = asyncio.create_task(pay())
        while not (waiting.done() or governance.approvals.pending()):
            await asyncio.sleep(0)
        jump(seconds)
        with pytest.raises(error):
            await waiting
        jump(0)
        assert governance.approvals.pending() == paid == []
    assert is_whole()


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")
@pytest.mark.parametrize("seconds", [DAY, -DAY])
async def test_a_jump_does_not_take_a_run_from_a_living_process(jump, seconds):
    async with governed() as governance, governance.run_scope(prompt="Pay"):
        jump(seconds)
        with open_store(FILE) as store:
            assert close_abandoned(store, lease_seconds=3600) == 0
        assert await payer(governance)[0]()


async def test_a_completion_that_there_is_no_memory_for_is_recorded_without_its_content(monkeypatch):
    def encode(body, whole=records.encode_body):
        if len(text := whole(body)) > 50_000:
            raise MemoryError
        return text

    monkeypatch.setattr(records, "encode_body", encode)
    async with governed() as governance:
        assert await payer(governance)[0]()
    with open_store(FILE) as store:
        (end,) = search(store, Filter(kinds=("tool_result",)))
    assert (end.body["event"]["status"], governance.dropped_events) == ("completed", 0)
    assert "clipped" in end.body["reason"] and is_whole()
