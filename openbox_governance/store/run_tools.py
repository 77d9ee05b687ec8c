"""Which runs have a record of which tool, so that listing a rare tool's runs does not go through all of them.

A trigger on `records` writes a row at a tool's first record in a run, which spares each gate a statement. A row has
only the start of the tool's name, so it shows that a run may match and not that it does.
"""

from collections.abc import Iterable

from .database import Transaction

_IS_THE_TOOL = "tool = substr(?, 1, 200)"


def runs_before(tx: Transaction, tools: Iterable[str], since: int, before: tuple[int, str], limit: int) -> list[str]:
    """The ids of the newest runs before this start time and id that may have a record of one of these tools."""
    sql = (
        f"SELECT run_started_at, run_id FROM run_tools WHERE {_IS_THE_TOOL} AND run_started_at >= ? "
        "AND (run_started_at, run_id) < (?, ?) ORDER BY run_started_at DESC, run_id DESC LIMIT ?"
    )
    found = {row for tool in tools for row in tx.execute(sql, (tool, since, *before, limit)).fetchall()}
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
