"""The queries behind the audit: searching records, listing runs, and counting refusals."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import records, run_tools, runs
from .database import Transaction
from .records import BLOCK_SIZE, LANE_SIZE, Record, record_of
from .runs import Run

_OF_AN_IDENTITY = "(SELECT identity FROM runs WHERE runs.run_id = records.run_id) = ?"
# The completion of a blocked call is itself "allowed", and must not pass for an allowed call.
_A_DECISION = "(verdict <> 'allow' OR kind IN ('tool', 'model', 'operation'))"
# After a halt every event is answered with it, the completions and the ending too.
# A run's start carries its prompt, so the two being refused is one refusal.
_A_REFUSAL = (
    "(verdict IN ('block', 'rejected', 'expired', 'overruled') "
    "OR (verdict = 'halt' AND kind IN ('prompt', 'tool', 'model', 'operation'))) "
    "AND NOT (kind = 'run_started' AND EXISTS (SELECT 1 FROM records AS asked WHERE asked.run_id = records.run_id "
    "AND asked.kind = 'prompt' AND asked.verdict IN ('block', 'halt')))"
)


@dataclass(frozen=True, slots=True)
class Criteria:
    """What to select. `tags` and `shadow` only narrow the search, so the caller checks them in each record's body."""

    since: int | None
    until: int | None
    tools: Sequence[str]
    verdicts: Sequence[str]
    kinds: Sequence[str]
    tags: Sequence[str]
    shadow: bool
    identity: str | None = None


def matching_records(tx: Transaction, criteria: Criteria, ids: range) -> list[Record]:
    clauses, values = _content_clauses(criteria)
    bounds = {"id >= ?": ids.start, "id < ?": ids.stop, "at >= ?": criteria.since, "at < ?": criteria.until}
    given = {
        clause: bound for clause, bound in (bounds | {_OF_AN_IDENTITY: criteria.identity}).items() if bound is not None
    }
    tagged = ["EXISTS (SELECT 1 FROM run_tags WHERE tag = ? AND run_tags.run_id = records.run_id)"] * len(criteria.tags)
    sql = f"SELECT {records.COLUMNS} FROM records WHERE {' AND '.join([*given, *clauses, *tagged])} ORDER BY id"
    return [record_of(row) for row in tx.execute(sql, (*given.values(), *values, *criteria.tags)).fetchall()]


def ids_with_tag(tx: Transaction, tag: str) -> range:
    """From the first to the last record of the runs that have this tag."""
    sql = "SELECT min(id), max(id) FROM run_tags JOIN records ON records.run_id = run_tags.run_id WHERE tag = ?"
    low, high = tx.execute(sql, (tag,)).fetchone()
    return range(0) if low is None else range(low, high + 1)


def ids_since(tx: Transaction, since: int, lanes: Sequence[range]) -> list[range]:
    """Each lane's ids, less the full blocks at its start in which every record is from before this time."""
    sql = f"SELECT min(last_id) FROM record_blocks WHERE latest >= ? GROUP BY last_id / {LANE_SIZE}"
    blocks = {last // LANE_SIZE: last - BLOCK_SIZE for (last,) in tx.execute(sql, (since,)).fetchall()}
    return [
        range(blocks.get(ids.start // LANE_SIZE, (ids.stop - 1) // BLOCK_SIZE * BLOCK_SIZE) + 1, ids.stop)
        for ids in lanes
    ]


def runs_before(tx: Transaction, criteria: Criteria, before: tuple[int, str], limit: int) -> list[tuple[Run, bool]]:
    """Runs before this start time and id, newest first, each with whether it has a matching record."""
    clauses, values = _content_clauses(criteria)
    holds = " AND ".join(["records.run_id = runs.run_id", *clauses])
    # Not EXISTS, for which PostgreSQL may read the whole record on every page.
    matches = f"(SELECT 1 FROM records WHERE {holds} LIMIT 1)" if clauses else "1 = 1"
    source, time = "runs WHERE", "started_at"
    if criteria.tools and not criteria.tags and criteria.identity is None:
        run_ids = run_tools.runs_before(tx, criteria.tools, _last_blocks(tx.lanes), criteria.since or 0, before, limit)
        if not run_ids:
            return []
        sql = f"SELECT {matches}, {runs.COLUMNS} FROM runs WHERE {_one_of('run_id', run_ids)}"
        found = {row[1]: (Run(*row[1:]), bool(row[0])) for row in tx.execute(sql, (*values, *run_ids)).fetchall()}
        return [found[run_id] for run_id in run_ids if run_id in found]
    if criteria.tags:
        # The first tag's index has its runs in order, so a page costs the same for a rare tag and a common one.
        other = "EXISTS (SELECT 1 FROM run_tags AS other WHERE other.tag = ? AND other.run_id = runs.run_id) AND "
        source = f"run_tags JOIN runs USING (run_id) WHERE tag = ? AND {other * (len(criteria.tags) - 1)}"
        time = "run_started_at"
    identities = [] if criteria.identity is None else [criteria.identity]
    source += " identity = ? AND" * len(identities)
    # The match is a column and not a condition, so that a transaction stays short when few runs match.
    sql = (
        f"SELECT {matches}, {runs.COLUMNS} FROM {source} {time} >= ? AND ({time}, run_id) < (?, ?) "
        f"ORDER BY {time} DESC, run_id DESC LIMIT ?"
    )
    rows = tx.execute(sql, (*values, *criteria.tags, *identities, criteria.since or 0, *before, limit)).fetchall()
    return [(Run(*row[1:]), bool(row[0])) for row in rows]


def first_records(tx: Transaction, run_ids: Sequence[str]) -> list[Record]:
    firsts = f"SELECT min(id) FROM records WHERE {_one_of('run_id', run_ids)} GROUP BY run_id"
    rows = tx.execute(f"SELECT {records.COLUMNS} FROM records WHERE id IN ({firsts})", run_ids)
    return [record_of(row) for row in rows.fetchall()]


def approved_records(tx: Transaction, run_ids: Sequence[str]) -> list[Record]:
    where = f"{_one_of('run_id', run_ids)} AND verdict IN ('voted', 'approved')"
    rows = tx.execute(f"SELECT {records.COLUMNS} FROM records WHERE {where} ORDER BY id", run_ids)
    return [record_of(row) for row in rows.fetchall()]


def refusal_counts(tx: Transaction, run_ids: Sequence[str]) -> dict[str, int]:
    sql = f"SELECT run_id, count(*) FROM records WHERE {_one_of('run_id', run_ids)} AND {_A_REFUSAL} GROUP BY run_id"
    return dict(tx.execute(sql, run_ids).fetchall())


def _last_blocks(lanes: int) -> str:
    """A query for the newest records of each lane, which take in all that are in no full block."""
    return " UNION ALL ".join(
        f"SELECT run_id, name FROM (SELECT run_id, name FROM records WHERE id > {lane * LANE_SIZE} "
        f"AND id < {(lane + 1) * LANE_SIZE} ORDER BY id DESC LIMIT {BLOCK_SIZE}) AS lane"
        for lane in range(lanes)
    )


def _content_clauses(criteria: Criteria) -> tuple[list[str], list[str]]:
    """Conditions on `records` for the tools, verdicts, kinds and shadow, and their parameters."""
    clauses: list[str] = []
    values: list[str] = []
    for column, names, also in (
        ("name", criteria.tools, [run_tools.OF_A_TOOL]),
        ("verdict", criteria.verdicts, [_A_DECISION]),
        ("kind", criteria.kinds, []),
    ):
        if names:
            clauses += [_one_of(column, names), *also]
            values += names
    if criteria.shadow:
        clauses.append("""body LIKE '%"shadow":{%'""")
    return clauses, values


def _one_of(column: str, values: Sequence[str]) -> str:
    return f"{column} IN ({', '.join('?' * len(values))})"
