"""The two statements that lock the lanes of a transaction's events, and read what nearly every event needs."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from . import runs
from .database import Cache, Expected
from .postgres_pipeline import Statement
from .records import GENESIS, LANE_SIZE, lane_lock

LANES = 16


def lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


_ASKED = "json_to_recordset(?) AS asked (run text, key text, new_lane integer)"
_LANE_KEYS = f"CAST(ARRAY{[lock_key(lane_lock(lane)) for lane in range(LANES)]} AS BIGINT[])"
_LANES = f"SELECT DISTINCT COALESCE((SELECT lane FROM runs WHERE run_id = run), new_lane) AS lane FROM {_ASKED}"
# In rising order, so that no two transactions wait for each other's lanes.
_LOCK = (
    f"SELECT lane, pg_advisory_xact_lock(({_LANE_KEYS})[lane + 1]) "
    f"FROM ({_LANES} ORDER BY lane) AS lanes WHERE lane IS NOT NULL"
)
_FIRST_ID = f"COALESCE(lane, new_lane) * {LANE_SIZE}"
# Each LIMIT keeps its look-up on the index. A join that was planned for a small table would go on reading all of it.
_READ = (
    "SELECT run, key, COALESCE(lane, new_lane), head.id, head.hash, "
    "(SELECT 1 FROM records WHERE run_id = run AND event_key = key LIMIT 1), EXISTS (SELECT 1 FROM freezes), "
    f"{runs.COLUMNS} FROM {_ASKED} "
    f"LEFT JOIN LATERAL (SELECT {runs.COLUMNS} FROM runs WHERE run_id = run LIMIT 1) AS found ON true "
    f"LEFT JOIN LATERAL (SELECT id, hash FROM records WHERE id > {_FIRST_ID} AND id < {_FIRST_ID} + {LANE_SIZE} "
    "ORDER BY id DESC LIMIT 1) AS head ON true"
)


def statements(events: Sequence[Expected]) -> list[Statement]:
    """They are two, because a statement does not see what was committed while it waited for a lock."""
    asked: list[dict[str, object]] = [
        {"run": run_id, "key": key, "new_lane": None if is_sub_agent else runs.lane_of(run_id, LANES)}
        for run_id, key, is_sub_agent, _ in events
    ]
    asked += [{"run": parent_id} for parent_id in {event.parent_id for event in events} if parent_id]
    values = (json.dumps(asked),)
    return [(_LOCK, values), (_READ, values)]


def cache_of(locked: list[Any], read: list[Any]) -> Cache:
    """From the rows of the two statements."""
    cache = Cache({lane for lane, _ in locked})
    for run_id, key, lane, last_id, last_hash, is_recorded, has_freezes, *run in read:
        if lane in cache.lanes:
            cache.heads[lane] = (lane * LANE_SIZE, GENESIS) if last_id is None else (last_id, last_hash)
        if run[0] is None:
            cache.missing_runs.add(run_id)
        elif lane in cache.lanes:
            cache.runs[run_id] = run
        if key is not None and not is_recorded:
            cache.missing_records.add((run_id, key))
        if not has_freezes:
            cache.freezes = []
    return cache
