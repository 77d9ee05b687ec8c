"""What each identity is doing. It is read from runs and records, so that an event writes nothing for it."""

from .clock import now
from .database import Transaction
from .records import LANE_SIZE

# How far `latest_events` reads back in all lanes together, and `last_event` in an identity's runs and in each of those.
_NEWEST_RECORDS, _OPEN_RUNS, _ENDED_RUNS, _RECORDS_OF_A_RUN = 2048, 20, 3, 50
# Not what a person did to a run, and not the records with which we close one, which have no verdict.
_SENT_BY_THE_AGENT = "verdict IS NOT NULL AND kind <> 'approval' AND event_key NOT LIKE 'note stopped %'"


def count_open_runs(tx: Transaction, identity: str) -> int:
    sql = "SELECT count(*) FROM runs WHERE identity = ? AND ended_at IS NULL"
    return int(tx.execute(sql, (identity,)).fetchone()[0])


def count_waiting(tx: Transaction, identity: str) -> int:
    sql = "SELECT count(*) FROM approvals WHERE identity = ? AND state = 'pending' AND expires_at > ?"
    return int(tx.execute(sql, (identity, now())).fetchone()[0])


def latest_events(tx: Transaction) -> dict[str, int]:
    """When each identity that is among the newest records last sent an event, in whichever run."""
    tails = " UNION ALL ".join(
        f"SELECT run_id, at FROM (SELECT run_id, at, verdict, kind, event_key FROM records "
        f"WHERE id > {lane * LANE_SIZE} AND id < {(lane + 1) * LANE_SIZE} "
        f"ORDER BY id DESC LIMIT {_NEWEST_RECORDS // tx.lanes}) AS lane WHERE {_SENT_BY_THE_AGENT}"
        for lane in range(tx.lanes)
    )
    identity = "(SELECT identity FROM runs WHERE runs.run_id = tails.run_id)"
    rows = tx.execute(f"SELECT {identity}, max(at) FROM ({tails}) AS tails WHERE at < ? GROUP BY run_id", (2**62,))
    return dict(sorted(rows.fetchall(), key=lambda row: row[1]))


def last_event(tx: Transaction, identity: str) -> int | None:
    """The time of the last event in the identity's newest runs. None if it has had no run."""
    # With the sum, PostgreSQL reads the run's records, and not the whole table backwards in the hope of meeting them.
    newest = f"SELECT id FROM records WHERE run_id = chosen.run_id ORDER BY id + 0 DESC LIMIT {_RECORDS_OF_A_RUN}"
    sent = f"SELECT max(at) FROM records WHERE id IN ({newest}) AND at < {2**62} AND {_SENT_BY_THE_AGENT}"
    times: list[int] = []
    for which, limit in (("IS NULL", _OPEN_RUNS), ("IS NOT NULL", _ENDED_RUNS)):
        chosen = f"identity = ? AND ended_at {which} ORDER BY ended_at DESC, started_at DESC LIMIT {limit}"
        sql = (
            f"SELECT COALESCE(({sent}), started_at) FROM (SELECT run_id, started_at FROM runs WHERE {chosen}) AS chosen"
        )
        times += [at for (at,) in tx.execute(sql, (identity,)).fetchall()]
    return max(times, default=None)
