"""Which runs have a record of which tool, so that listing a rare tool's runs does not go through all of them.

The rows are written for a whole block of records at once, which costs a gate next to nothing. A row has only the start
of the tool's name, so it shows that a run may match and not that it does.
"""

from collections.abc import Iterable, Sequence

from .database import Transaction

OF_A_TOOL = "kind IN ('tool', 'tool_result', 'operation', 'operation_result', 'approval')"
_IS_THE_TOOL = "tool = substr(?, 1, 200)"
# Not a join, for which PostgreSQL may read every run.
_STARTED_AT = "COALESCE((SELECT started_at FROM runs WHERE runs.run_id = used.run_id), 0)"


def add_block(tx: Transaction, after: int, last_id: int) -> None:
    block = f"id > ? AND id <= ? AND name IS NOT NULL AND {OF_A_TOOL}"
    used = f"SELECT DISTINCT substr(name, 1, 200) AS tool, run_id FROM records WHERE {block}"
    source = f"SELECT tool, {_STARTED_AT}, run_id FROM ({used}) AS used WHERE 1 = 1"  # SQLite needs a WHERE here
    tx.defer(f"INSERT INTO run_tools (tool, run_started_at, run_id) {source} ON CONFLICT DO NOTHING", (after, last_id))


def runs_before(
    tx: Transaction, tools: Sequence[str], unindexed: str, since: int, before: tuple[int, str], limit: int
) -> list[str]:
    """The ids of the newest runs before this start time and id that may have a record of one of these tools.

    `unindexed` is a query for the records that are in no full block yet.
    """
    sql = (
        f"SELECT run_started_at, run_id FROM run_tools WHERE {_IS_THE_TOOL} AND run_started_at >= ? "
        "AND (run_started_at, run_id) < (?, ?) ORDER BY run_started_at DESC, run_id DESC LIMIT ?"
    )
    found = {row for tool in tools for row in tx.execute(sql, (tool, since, *before, limit)).fetchall()}
    used = f"SELECT DISTINCT run_id FROM ({unindexed}) AS newest WHERE name IN ({', '.join('?' * len(tools))})"
    newest = tx.execute(f"SELECT {_STARTED_AT}, run_id FROM ({used}) AS used", tools).fetchall()
    found.update(row for row in newest if row[0] >= since and row < before)
    return [run_id for _, run_id in sorted(found, reverse=True)[:limit]]


def forget(tx: Transaction, run_id: str, tools: Iterable[str]) -> None:
    """After an erasure, delete the run's rows for those of these tools that none of its records still names."""
    sql = (
        f"DELETE FROM run_tools WHERE {_IS_THE_TOOL} AND run_id = ? "
        "AND run_started_at = (SELECT started_at FROM runs WHERE run_id = ?) "
        "AND NOT EXISTS (SELECT 1 FROM records WHERE run_id = ? AND substr(name, 1, 200) = substr(?, 1, 200))"
    )
    for tool in tools:
        tx.execute(sql, (tool, run_id, run_id, run_id, tool))
