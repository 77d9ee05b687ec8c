"""Paused runs that are kept in the local store, whoever gives the verdicts."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from .background import TooLate, Workers, without_stalling
from .blocking import settled
from .deadlines import WouldWait, before_waiting, yielding_lock
from .protocol.factories import RunIdentity
from .protocol.values import JsonObject
from .run.checkpoint import CannotResume, OutcomeUnknown, taken_over
from .store import Store, StoreError, leases, open_store, paused, runs
from .store.database import Unavailable

log = logging.getLogger("openbox_governance")

T = TypeVar("T")

_RETRY_SECONDS = 0.5
_CLOSE_SECONDS = 2.0


class StoredCheckpoints:
    """It uses a free file at once, and otherwise waits in a worker's thread, for at most `timeout` seconds.

    A claim here belongs to a process, whose life the store can often see, so tokens are not used.
    """

    checks_events = False

    def __init__(self, address: str | os.PathLike[str], timeout: float, store: Store | None = None) -> None:
        """With a policy server there is no store yet, and none is made until one is needed."""
        self._address, self._timeout, self._opened = address, timeout, store
        self._is_closed = False
        self.after_fork()

    @property
    def store(self) -> Store:
        if self._opened is None:
            before_waiting(self._timeout)
            with self._lock:
                self._opened = self._opened or open_store(self._address)
        return self._opened

    def after_fork(self) -> None:
        self._lock = yielding_lock()
        self._workers, self._cleaner = Workers("openbox-checkpoints"), Workers("openbox-clean-up", 1)
        # The last piece of work on each run's state that has not ended. The next one follows it.
        self._unfinished: dict[str, Future[Any]] = {}

    def close(self) -> None:
        ends = time.monotonic() + min(self._timeout, _CLOSE_SECONDS)
        for work in list(self._unfinished.values()):
            with contextlib.suppress(TimeoutError):
                work.exception(ends - time.monotonic())
        self._is_closed = True
        self._workers.close()
        self._cleaner.close()
        if self._opened is not None:
            self._opened.close()

    async def check(self) -> None:
        """The store is not opened until a run pauses."""

    async def put(
        self, identity: RunIdentity, token: str, state: JsonObject, marks: Mapping[str, Sequence[str]]
    ) -> None:
        def put() -> None:
            tagged = {approval_id: self._tags(names) for approval_id, names in marks.items()}
            with self.store.write(durable=True) as tx:
                paused.put(tx, identity.run_id, identity.workflow_id, identity.agent, state, tagged)

        await self._do(put, identity.run_id)

    async def claim(self, run_id: str, token: str) -> tuple[JsonObject, bool]:
        taken: list[bool] = []

        def claim() -> tuple[JsonObject, bool]:
            with self.store.write() as tx:
                saved = paused.find_locked(tx, run_id)
                if saved is None:
                    raise _not_paused(run_id, runs.find(tx, run_id), self.store.where)
                if saved.owner:
                    raise CannotResume(f'Run {run_id} is kept for an agent of the server. Use checkpoints="server".')
                if saved.is_held():
                    raise CannotResume(f"Run {run_id} is already being resumed, so there is nothing to do here.")
                taken.append(True)
                return paused.claim(tx, run_id, leases.this_process()), saved.spent

        try:
            return await self._do(claim, run_id)
        except BaseException:
            # The claim may have been taken all the same, or may still be, and nobody would act on it.
            self._clean_up(lambda: self._release(run_id) if taken else None, run_id)
            raise

    def release(self, run_id: str, token: str) -> None:
        self._clean_up(lambda: self._release(run_id), run_id)

    async def commit(self, run_id: str, token: str) -> None:
        def commit() -> None:
            with self.store.write(durable=True) as tx:
                if paused.find_locked(tx, run_id) is None or not paused.commit(tx, run_id, leases.this_process()):
                    raise taken_over(run_id)

        await self._do(commit, run_id)

    async def is_lost(self, run_id: str, token: str) -> bool:
        def is_lost() -> bool:
            with self.store.read() as tx:
                saved = paused.find(tx, run_id)
            return saved is None or saved.holder != leases.this_process()

        try:
            return await self._do(is_lost, run_id)
        except StoreError:
            return False

    def drop(self, run_id: str, token: str) -> None:
        def drop() -> None:
            with self.store.write() as tx:
                paused.drop(tx, run_id)
            self.store.forget()

        self._clean_up(drop, run_id)

    async def holding(self, marks: Sequence[str]) -> list[tuple[str, str, str]]:
        def holding() -> list[tuple[str, str, str]]:
            with self.store.read() as tx:
                return paused.holding(tx, self._tags(marks))

        return await self._do(holding)

    def _release(self, run_id: str) -> None:
        with self.store.write() as tx:
            if (saved := paused.find_locked(tx, run_id)) and saved.holder == leases.this_process():
                paused.release(tx, run_id)

    def _tags(self, marks: Sequence[str]) -> list[str]:
        return [self.store.tag("paused call", mark) for mark in marks]

    async def _do(self, work: Callable[[], T], run_id: str = "") -> T:
        if self._is_at_hand(run_id):
            with contextlib.suppress(WouldWait, Unavailable):
                return without_stalling(work)
        deadline = time.monotonic() + self._timeout
        late = Unavailable(f"The store did not answer in {self._timeout:g} s (timeout_seconds). Check the database.")
        while (earlier := self._unfinished.get(run_id)) is not None and not earlier.done():
            if not await settled(earlier, max(deadline - time.monotonic(), 0)):
                raise late
        working = self._track(self._workers.submit(work, deadline), run_id)
        if not await settled(working, max(deadline - time.monotonic(), 0)) or isinstance(working.exception(), TooLate):
            raise late
        return working.result()

    def _clean_up(self, work: Callable[[], None], run_id: str) -> None:
        """Do it now if the store is free, and otherwise as soon as it is. Nobody waits, so no result is lost to it."""
        if self._is_at_hand(run_id):
            with contextlib.suppress(WouldWait, StoreError):
                without_stalling(work)
                return
        earlier = self._unfinished.get(run_id)

        def until_done() -> None:
            if earlier is not None:
                earlier.exception()
            while True:
                try:
                    return work()
                except StoreError as fault:
                    if self._is_closed:
                        return log.warning("The saved state of run %s was not cleaned up: %s", run_id, fault)
                time.sleep(_RETRY_SECONDS)

        self._track(self._cleaner.submit(until_done), run_id)

    def _is_at_hand(self, run_id: str) -> bool:
        return self._opened is not None and self._opened.is_local and run_id not in self._unfinished

    def _track(self, working: Future[T], run_id: str) -> Future[T]:
        def untrack(_: object) -> None:
            if self._unfinished.get(run_id) is working:
                self._unfinished.pop(run_id, None)

        if run_id:
            self._unfinished[run_id] = working
            working.add_done_callback(untrack)
        return working


def _not_paused(run_id: str, run: runs.Run | None, where: str) -> CannotResume:
    if run is None:
        return CannotResume(
            f"No run {run_id} is paused in the store at {where}. See approvals.resumable(). "
            'A run that paused with checkpoints="server" is resumed with that option.'
        )
    if run.status == "abandoned":
        return OutcomeUnknown(
            f"The process that held run {run_id} died, so the outcome of its last call is unknown. Nothing is "
            f"retried: see `openbox-governance runs show {run_id}`, check the effect, then start a new run."
        )
    return CannotResume(f"Run {run_id} is not paused: it is {run.status}.")
