"""Paused runs, kept in the local store whoever gives the verdicts."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence

from .blocking import yielding_lock
from .protocol.factories import RunIdentity
from .protocol.values import JsonObject
from .run.checkpoint import CannotResume, OutcomeUnknown, taken_over
from .store import Store, StoreError, leases, open_store, paused, runs

log = logging.getLogger("openbox_governance")


class StoredCheckpoints:
    def __init__(self, address: str | os.PathLike[str], store: Store | None = None) -> None:
        """With a policy server there is no store yet, and none is made until one is needed."""
        self._address = address
        self._opened = store
        self._lock = yielding_lock()

    @property
    def store(self) -> Store:
        with self._lock:
            self._opened = self._opened or open_store(self._address)
            return self._opened

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()

    def put(self, identity: RunIdentity, state: JsonObject, marks: Mapping[str, Sequence[str]]) -> None:
        tagged = {approval_id: self._tags(names) for approval_id, names in marks.items()}
        with self.store.write(durable=True) as tx:
            paused.put(tx, identity.run_id, identity.workflow_id, identity.agent, state, tagged)

    def claim(self, run_id: str) -> tuple[JsonObject, bool]:
        with self.store.write() as tx:
            saved = paused.find_locked(tx, run_id)
            if saved is None:
                raise _not_paused(run_id, runs.find(tx, run_id), self.store.where)
            if saved.is_held():
                raise CannotResume(f"Run {run_id} is already being resumed, so there is nothing to do here.")
            return paused.claim(tx, run_id), saved.spent

    def release(self, run_id: str) -> None:
        with self.store.write() as tx:
            paused.release(tx, run_id)

    def commit(self, run_id: str) -> None:
        with self.store.write(durable=True) as tx:
            if paused.find_locked(tx, run_id) is None or not paused.commit(tx, run_id):
                raise taken_over(run_id)

    def is_lost(self, run_id: str) -> bool:
        with contextlib.suppress(StoreError), self.store.read() as tx:
            saved = paused.find(tx, run_id)
            return saved is None or saved.holder != leases.this_process()
        return False

    def drop(self, run_id: str) -> None:
        try:
            with self.store.write() as tx:
                paused.drop(tx, run_id)
            self.store.forget()
        except StoreError as fault:  # the run's result must not be lost for this
            log.warning("The saved state of run %s was not deleted: %s", run_id, fault)

    def holding(self, marks: Sequence[str]) -> list[tuple[str, str, str]]:
        with self.store.read() as tx:
            return paused.holding(tx, self._tags(marks))

    def _tags(self, marks: Sequence[str]) -> list[str]:
        return [self.store.tag("paused call", mark) for mark in marks]


def _not_paused(run_id: str, run: runs.Run | None, where: str) -> CannotResume:
    if run is None:
        return CannotResume(f"No run {run_id} is paused in the store at {where}. See approvals.resumable().")
    if run.status == "abandoned":
        return OutcomeUnknown(
            f"The process that held run {run_id} died, so the outcome of its last call is unknown. Nothing is "
            f"retried: see `openbox-governance runs show {run_id}`, check the effect, then start a new run."
        )
    return CannotResume(f"Run {run_id} is not paused: it is {run.status}.")
