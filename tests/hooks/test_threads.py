import asyncio
import contextlib
import contextvars
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pytest

from openbox_governance import Governance, GovernanceBlockedError, OpenBoxError, current_call


@pytest.fixture
def strict():
    rule = {"id": "r", "event": "file", "verdict": "block"}
    with Governance(policy={"rules": [rule]}, store=":memory:") as governance:
        yield governance


def mark(*_):
    with contextlib.suppress(OpenBoxError):
        Path("mark").write_text("")


def through(thread):
    thread.start()
    thread.join()


def pooled(kind, use):
    with kind(1) as pool:
        use(pool)


class Subclass(threading.Thread):
    def run(self):
        mark()


async def in_executor():
    await asyncio.get_running_loop().run_in_executor(None, mark)


WAYS = {
    "thread": lambda: through(threading.Thread(target=mark)),
    "subclass": lambda: through(Subclass()),
    "nested": lambda: through(threading.Thread(target=lambda: through(Subclass()))),
    "timer": lambda: through(threading.Timer(0, mark)),
    "executor": lambda: pooled(ThreadPoolExecutor, lambda pool: list(pool.map(mark, [1]))),
    "apply": lambda: pooled(ThreadPool, lambda pool: pool.apply(mark)),
    "map": lambda: pooled(ThreadPool, lambda pool: pool.map(func=mark, iterable=[1])),
    "imap": lambda: pooled(ThreadPool, lambda pool: list(pool.imap(mark, [1]))),
    "run_in_executor": lambda: asyncio.run(in_executor()),
    "to_thread": lambda: asyncio.run(asyncio.to_thread(mark)),
}


@pytest.mark.parametrize("way", WAYS)
def test_work_in_a_tools_thread_is_stopped(strict, way):
    with pytest.raises(GovernanceBlockedError), strict.activity("tool"):
        WAYS[way]()
    assert not Path("mark").exists()
    WAYS[way]()  # outside a run
    assert Path("mark").exists()


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
def test_a_shared_pool_gives_each_job_to_its_submitter(strict, kind):
    def whose(_):
        return (call := current_call()) and call.tool

    def tool(name):
        with strict.activity(name):
            return set(pool.map(whose, range(5)))

    with strict.activity("first"):
        pool = kind(1)
        assert list(pool.map(whose, [0])) == ["first"]
        outside = contextvars.Context().run(lambda: list(pool.map(whose, [0])))
    with pool, ThreadPoolExecutor(8) as runs:
        names = [f"tool{number}" for number in range(20)]
        assert list(runs.map(tool, names)) == [{name} for name in names]
    assert outside == [None]


def test_the_applications_variables_are_not_carried_and_the_thread_is_left_as_it_was(strict):
    theirs, seen = contextvars.ContextVar("theirs", default="unset"), []
    theirs.set("set")
    plain, patched = threading.Thread(target=lambda: seen.append(theirs.get())), threading.Thread()
    patched.run = own = lambda: seen.append(current_call().tool)
    with strict.activity("tool"):
        through(plain)
        through(patched)
    assert seen == ["unset", "tool"]
    assert "run" not in vars(plain)
    assert patched.run is own


@pytest.mark.parametrize("refused", [False, True])
def test_work_that_outlives_its_run_is_unseen_unless_the_run_was_refused(strict, refused):
    ended = threading.Event()
    thread = threading.Thread(target=lambda: (ended.wait(10), mark()))
    with contextlib.suppress(GovernanceBlockedError), strict.activity("tool"):
        thread.start()
        if refused:
            mark()
    ended.set()
    thread.join()
    assert Path("mark").exists() != refused


def test_an_outside_worker_and_a_pools_initializer_are_unseen(strict):
    jobs = queue.Queue()
    worker = threading.Thread(target=lambda: jobs.get(timeout=10)())
    worker.start()
    with strict.activity("tool"):
        jobs.put(mark)
        worker.join()
        with ThreadPoolExecutor(1, initializer=Path("initialized").touch) as pool:
            pool.submit(int).result()
    assert Path("mark").exists()
    assert Path("initialized").exists()
