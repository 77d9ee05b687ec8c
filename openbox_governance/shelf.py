"""Paused runs, kept in the local store whoever gives the verdicts."""

import logging
import os
import threading
from collections.abc import Sequence
from typing import Any

from .run.shelf import CannotResume
from .store import Store, StoreError, open_store, paused

log = logging.getLogger("openbox_governance")


class StoreShelf:
    def __init__(self, address: str | os.PathLike[str], store: Store | None = None) -> None:
        """With a policy server there is no store yet, and none is made until a run pauses."""
        self._address = address
        self._opened = store
        self._lock = threading.Lock()

    def _store(self) -> Store:
        with self._lock:
            self._opened = self._opened or open_store(self._address)
            return self._opened

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()

    def put(self, run_id: str, agent: str, state: dict[str, Any], approval_ids: Sequence[str]) -> None:
        with self._store().write(durable=True) as tx:
            paused.put(tx, run_id, agent, state, approval_ids)

    def claim(self, run_id: str) -> dict[str, Any]:
        with self._store().write(durable=True) as tx:
            state = paused.claim(tx, run_id, str(os.getpid()))
        if state is None:
            raise CannotResume(f"Run {run_id} is not paused in this store: it has ended, or is being resumed.")
        return state

    def give_back(self, run_id: str) -> None:
        with self._store().write() as tx:
            paused.give_back(tx, run_id)

    def drop(self, run_id: str) -> None:
        try:
            with self._store().write() as tx:
                paused.drop(tx, run_id)
        except StoreError as fault:  # the run's result must not be lost for this
            log.warning("The saved state of run %s was not deleted: %s", run_id, fault)
