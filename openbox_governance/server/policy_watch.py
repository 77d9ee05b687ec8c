"""Keeps a server's policies current while no agent asks, and compares them with its replicas'."""

import logging
import os
import secrets
import socket
import time
from dataclasses import replace

from ..engine import Engine, replicas
from ..engine.redaction import storable
from ..store import policy_states
from ..store.clock import now
from ..store.policy_states import Replica
from .models import HealthProblem

log = logging.getLogger("openbox_governance")

# Anyone can read these, so they name no file, rule or agent.
_NOT_RELOADED = HealthProblem(
    code="policy_not_reloaded",
    message="A policy file has changed and was not loaded, so its older rules stay in force. "
    "The server's log has the cause, and so has `openbox-governance policy history` on its store.",
)
_DIFFERENT = HealthProblem(
    code="replicas_differ",
    message="The servers on this store have different policies in force. "
    "`openbox-governance policy history` on that store lists them.",
)


class PolicyWatch:
    def __init__(self, engine: Engine, sign_on: str | None) -> None:
        """`sign_on` is a digest of the flags for single sign-on."""
        self._sign_on = {replicas.SIGN_ON: sign_on} if sign_on else {}
        self._store, self._policies = engine.store, engine.policies
        name = storable(f"{socket.gethostname()} (pid {os.getpid()})")
        self._reported = Replica(secrets.token_hex(8), name, {}, [], 0, 0)
        self._due = 0.0
        self._disagreement: str | None = None

    @property
    def replicas_differ(self) -> bool:
        return self._disagreement is not None

    def problems(self) -> list[HealthProblem]:
        """As last seen. It reads no file and no store, so it never waits."""
        is_stale = any(file.state.fault for file in self._policies.files.values())
        return [_NOT_RELOADED] * is_stale + [_DIFFERENT] * self.replicas_differ

    def look(self) -> None:
        self._policies.refresh()
        states, last = {name: file.state for name, file in self._policies.files.items()}, self._reported
        digests = {name: state.policy.digest for name, state in states.items()} | self._sign_on
        faults = [storable(state.fault) for state in states.values() if state.fault]
        if (digests, faults) != (last.digests, last.faults) or time.monotonic() >= self._due:
            since = last.since if digests == last.digests else now()
            self._report(replace(last, digests=digests, faults=faults, since=since, seen_at=now()))

    def leave(self) -> None:
        with self._store.write() as tx:
            policy_states.drop_replicas(tx, self._reported.id, now() - round(replicas.GONE_SECONDS * 1e6))

    def _report(self, replica: Replica) -> None:
        with self._store.write() as tx:
            if not self._reported.seen_at:
                policy_states.drop_replicas(tx, replica.id, now() - round(replicas.GONE_SECONDS * 1e6))
            policy_states.report(tx, replica)
            found = replicas.disagreement(replicas.running(tx))
        if found != self._disagreement:
            log.warning("%s", found or "The servers on this store no longer disagree about their policies.")
        self._reported, self._disagreement = replica, found
        self._due = time.monotonic() + replicas.REPORT_SECONDS
