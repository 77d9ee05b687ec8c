"""Deleting old charges and uses of tools. The caller says which of them no rule can read."""

from collections.abc import Sequence

from .database import Transaction

_RUN = "run "


def accounts_after(tx: Transaction, account: str, limit: int) -> list[tuple[str, str | None, int]]:
    """The next accounts in order, each with its rule's id and the time of its first charge.

    The id is None if the account has not been charged since the store had format 1.
    """
    sql = "SELECT account, max(rule_id), min(at) FROM charges WHERE account > ? GROUP BY account"
    return tx.execute(f"{sql} ORDER BY account LIMIT ?", (account, limit)).fetchall()


def drop_charges(tx: Transaction, account: str, before: int, *, keeps_total: bool) -> None:
    """Delete the charges before this time, except the last, whose running total later ones are measured from.

    That one goes too if nothing follows it, unless `keeps_total`.
    """
    tx.lock(f"account {account}")
    sql = "SELECT at FROM charges WHERE account = ? AND at < ? ORDER BY at DESC LIMIT 1"
    if (last := tx.execute(sql, (account, before)).fetchone()) is None:
        return
    sql = "SELECT at FROM charges WHERE account = ? AND at >= ? LIMIT 1"
    keeps_last = keeps_total or tx.execute(sql, (account, before)).fetchone() is not None
    tx.execute("DELETE FROM charges WHERE account = ? AND at < ?", (account, last[0] if keeps_last else before))


def uses_after(tx: Transaction, use: tuple[str, str], limit: int) -> list[tuple[str, str, int]]:
    """The next scopes and tools in order, each with the time of the use."""
    sql = "SELECT scope, tool, at FROM used_tools WHERE (scope, tool) > (?, ?) ORDER BY scope, tool LIMIT ?"
    return tx.execute(sql, (*use, limit)).fetchall()


def run_of(scope: str) -> str | None:
    """The id of the top-level run that this scope is, or None for a session."""
    return scope.removeprefix(_RUN) if scope.startswith(_RUN) else None


def open_roots(tx: Transaction) -> set[str]:
    """The top-level runs that are open, or have a sub-agent that is."""
    return {row[0] for row in tx.execute("SELECT DISTINCT root_id FROM runs WHERE ended_at IS NULL").fetchall()}


def ended_before(tx: Transaction, run_id: str, before: int) -> bool:
    sql = "SELECT run_id FROM runs WHERE run_id = ? AND ended_at < ?"
    return tx.execute(sql, (run_id, before)).fetchone() is not None


def drop_uses(tx: Transaction, uses: Sequence[tuple[str, str]], before: int) -> None:
    """Delete these, unless the tool has been used again since."""
    for use in uses:
        tx.execute("DELETE FROM used_tools WHERE scope = ? AND tool = ? AND at < ?", (*use, before))


def policy_digests(tx: Transaction) -> list[str]:
    return [row[0] for row in tx.execute("SELECT digest FROM policies").fetchall()]
