"""A completion that joins the next commit."""

import contextlib
import itertools
import os
import random
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.audit import verify
from openbox_governance.engine import deferring
from openbox_governance.store import open_store, records
from openbox_governance.store.database import BadData
from tests.serving import until

STORE = "store.db"


@pytest.fixture(autouse=True)
def always_in_a_streak(monkeypatch):
    monkeypatch.setattr(deferring, "STREAK", 0)


@pytest.fixture
def no_timer(monkeypatch):
    monkeypatch.setattr(deferring.DeferringEngine, "_commit_in_time", lambda _: None)


@contextlib.contextmanager
def governed(policy=None, **options):
    with Governance(policy=policy or {}, store=STORE, instrument=False, **options) as governance:
        yield governance


def committed():
    """As another process would see it."""
    with contextlib.closing(sqlite3.connect(STORE)) as other:
        return [kind for (kind,) in other.execute("SELECT kind FROM records WHERE run_id <> '' ORDER BY id")]


def test_a_completion_joins_the_next_start_which_is_committed_before_its_action(no_timer):
    with governed() as governance, governance.run_scope():
        pay = governance.tool(lambda: committed(), name="pay")
        assert pay() == committed() == ["run_started", "tool"]
        assert pay() == ["run_started", "tool", "tool_result", "tool"]
    assert committed()[-2:] == ["tool_result", "run_ended"]


def test_it_is_committed_by_itself_if_nothing_follows():
    with governed() as governance, governance.run_scope():
        for calls in (1, 2):
            governance.tool(lambda: 1, name="pay")()
            until(lambda calls=calls: committed().count("tool_result") == calls)


def test_a_read_in_this_process_sees_it_through_any_name_of_the_file(no_timer):
    with governed() as governance, governance.run_scope():
        os.symlink(STORE, "link.db")
        with open_store("link.db") as store:
            governance.tool(lambda: 1, name="pay")()
            with store.read() as tx:
                assert tx.execute("SELECT count(*) FROM records WHERE kind = 'tool_result'").fetchone() == (1,)


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        ({"redact": [{"find": ["email"], "in": ["tool_result"]}]}, {}),
        ({"rules": [{"id": "r", "event": "tool_result", "when": "result == 'x'", "verdict": "block"}]}, {}),
        ({}, {"screen_output": True}),
    ],
)
def test_a_screened_completion_never_waits(no_timer, policy, options):
    with governed(policy, **options) as governance, governance.run_scope():
        result = governance.tool(lambda: "ada@example.com", name="pay")()
        assert (committed()[-1], "ada@" in result) == ("tool_result", "redact" not in policy)


def test_it_outlasts_a_locked_store_and_a_refusal(no_timer):
    policy = {"rules": [{"id": "no", "tool": "wipe", "verdict": "block"}]}
    with governed(policy) as governance, ThreadPoolExecutor() as pool:
        with pytest.raises(GovernanceBlockedError), governance.run_scope():
            governance.tool(lambda: 1, name="pay")()
            other = sqlite3.connect(STORE, isolation_level=None, check_same_thread=False)
            other.execute("BEGIN IMMEDIATE")
            pool.submit(lambda: (until(lambda: governance._kernel.outbox._backlog._by_run), other.close()))
            governance.tool(lambda: 1, name="wipe")()
        assert committed() == ["run_started", *["tool", "tool_result"] * 2, "run_ended"]
        assert governance.dropped_events == 0


def test_one_that_the_store_never_takes_is_counted_as_dropped(no_timer):
    def lost(calls):
        with governed(timeout_seconds=0.2) as governance, governance.run_scope():
            for _ in range(calls):
                governance.tool(lambda: 1, name="pay")()
            os.rename(STORE, "away.db")
        os.rename("away.db", STORE)
        return governance.dropped_events

    assert lost(1) == lost(0) + 1


def test_one_that_the_store_cannot_take_whole_is_recorded_without_its_content(no_timer, monkeypatch):
    def encode(body, whole=records.encode_body):
        if len(text := whole(body)) > 5000:
            raise BadData("too big")
        return text

    monkeypatch.setattr(records, "encode_body", encode)
    with governed() as governance, governance.run_scope():
        governance.tool(lambda: "x" * 5000, name="pay")()
    assert governance.dropped_events == 0
    with open_store(STORE) as store, store.read() as tx:
        assert tx.execute("SELECT verdict FROM records WHERE kind = 'tool_result'").fetchall() == [("allow",)]


def test_ctrl_c_at_any_step_neither_doubles_one_nor_holds_up_later_calls():
    def interrupt_at(step):
        """Python raises it as a function begins and as a call returns."""
        steps = itertools.count()

        def profile(frame, what, called):
            # Coverage puts calls where the code has none, such as just before a `with` block releases its lock.
            if what == "c_return" and called.__module__ == "slipcover.probe":
                return
            files = {frame.f_code.co_filename, frame.f_back.f_code.co_filename}
            if what != "c_call" and deferring.__file__ in files and next(steps) == step:
                raise KeyboardInterrupt

        sys.setprofile(profile)

    with governed(timeout_seconds=0.5) as governance, open_store(STORE) as store:
        pay = governance.tool(lambda: 1, name="pay")
        for step in itertools.count():
            try:
                with governance.run_scope():
                    interrupt_at(step)
                    try:
                        pay(), pay()
                    finally:
                        sys.setprofile(None)
                break
            except KeyboardInterrupt:
                pass
        with governance.run_scope():
            pay()
            until(lambda: committed()[-1] == "tool_result")
        with store.read() as tx:
            doubled = "SELECT kind FROM records GROUP BY run_id, event_key, kind HAVING count(*) > 1"
            assert tx.execute(doubled).fetchall() == []
        assert step > 20 and governance.dropped_events == 0


def test_a_forked_child_leaves_it_to_the_parent(no_timer):
    with governed() as governance, governance.run_scope():
        governance.tool(lambda: 1, name="pay")()
        if (child := os.fork()) == 0:
            try:
                governance.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert committed() == ["run_started", "tool", "tool_result", "run_ended"]


def test_among_threads_and_readers_each_is_recorded_once_and_before_its_runs_end(monkeypatch):
    monkeypatch.setattr(deferring, "WAIT_SECONDS", 0.001)
    with governed() as governance, open_store(STORE) as store:
        pay = governance.tool(lambda: 1, name="pay")

        def agent(seed):
            chance = random.Random(seed)
            with governance.run_scope() as run:
                for calls in range(1, chance.randrange(2, 30)):
                    pay()
                    if chance.random() < 0.3:
                        with store.read() as tx:
                            sql = "SELECT count(*) FROM records WHERE run_id = ? AND kind = 'tool_result'"
                            assert tx.execute(sql, (run.run_id,)).fetchone() == (calls,)
            return calls

        with ThreadPoolExecutor(6) as pool:
            calls = sum(pool.map(agent, range(30)))
        with store.read() as tx:
            sql = "SELECT count(*) FROM records WHERE kind = 'tool_result' AND verdict = 'allow'"
            assert tx.execute(sql).fetchone() == (calls,)
        assert verify(store).ok and committed().count("tool_result") == calls
