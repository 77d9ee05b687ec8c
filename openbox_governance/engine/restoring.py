"""Making a store safe to use after it was restored from a backup.

The backup does not know what happened after it. So whatever in it could still let a call run is ended: since then an
approval may have been used, a request rejected, a paused run resumed, a grant revoked or a person signed out.
"""

from dataclasses import dataclass

from ..store import Store, approvals, paused, records, runs, sessions, sign_ins
from ..store.database import InUse
from ..store.feed import RESTORE
from ..store.grants import in_force
from ..store.records import LANE_SIZE, Entry
from . import grants, replicas
from .approvals import Requests, is_open
from .facts import RunFacts
from .stopping import halt_now


@dataclass(frozen=True, slots=True)
class Ended:
    """The ids of what was ended."""

    requests: list[str]
    paused_runs: list[str]
    grants: list[str]


def check_no_server_runs(store: Store) -> None:
    """It may wait a few seconds. A server means either the wrong store, or one that was put to use too early."""
    if running := replicas.heard_from(store):
        raise InUse(
            f"The server on {running[0].name} is running on the store at {store.where}, so nothing was changed. If "
            "this is the restored store, stop every server and agent now, and run this again. Then check the record "
            "for approvals that were used since the restore."
        )


def after_restore(store: Store, by: str) -> Ended:
    """It can be repeated, and then finishes what an earlier call left."""
    ended = Ended([], [], _record_and_revoke(store, by))
    with store.read() as tx:
        run_ids = {*approvals.runs_with_open_requests(tx), *paused.run_ids(tx)}
    for run_id in sorted(run_ids):
        with store.write(durable=True) as tx:
            if (run := runs.find_locked(tx, run_id)) is None:
                # The saved state of a server's client, whose run is in the server's store.
                ended.paused_runs.append(run_id)
                paused.drop(tx, run_id)
                continue
            ended.requests.extend(request.id for request in approvals.of_run(tx, run_id) if is_open(request))
            Requests(tx, run).cancel_open(approvals.RESTORED)
            if run.ended_at is None and (run.status == "paused" or paused.find(tx, run_id)):
                ended.paused_runs.append(run_id)
                halt_now(RunFacts(store, tx, run, {}), by, None, approvals.RESTORED)
    store.forget()
    return ended


def _record_and_revoke(store: Store, by: str) -> list[str]:
    """The record comes before any other, so that it tells the feed where the backup ended."""
    with store.write(durable=True) as tx:
        records.lock_lane(tx, 0)
        heads = [records.head(tx, lane)[0] for lane in range(tx.lanes)]
        body = {"by": by, "last_ids": [record_id for record_id in heads if record_id % LANE_SIZE]}
        records.append(tx, 0, Entry("", f"{RESTORE} {heads[0] + 1}", RESTORE, None, None, None, body))
        grant_ids = [grant.id for grant in in_force(tx)]
        for grant_id in grant_ids:
            grants.revoke(tx, grant_id, by)
        sessions.end_everyones(tx)
        sign_ins.end_everyones(tx)
    return grant_ids
