"""What rules read of the past: the tools that were used, each limit's charges, and the prompts asked about."""

from collections.abc import Sequence
from decimal import Context, Decimal

from .clock import now
from .database import Transaction

# The thread's own decimal context belongs to the application, which may have lowered its precision.
_EXACT = Context(prec=60)
_MAX_PARAMETERS = 500
_ROWS_AT_ONCE = _MAX_PARAMETERS // 3


def used_tools(tx: Transaction, scopes: Sequence[str]) -> set[str]:
    sql = f"SELECT tool FROM used_tools WHERE scope IN ({', '.join('?' * len(scopes))})"
    return {row[0] for row in tx.execute(sql, scopes).fetchall()}


def note_use(tx: Transaction, run_scope: str, session: str | None, tool: str) -> None:
    """A session's use keeps its latest time, for pruning. A run's is pruned by when the run ended."""
    sql = "INSERT INTO used_tools (scope, tool, at) VALUES (?, ?, ?) ON CONFLICT (scope, tool)"
    tx.defer(f"{sql} DO NOTHING", (run_scope, tool, now()))
    if session:
        tx.defer(f"{sql} DO UPDATE SET at = excluded.at", (session, tool, now()))


def note_asked(tx: Transaction, prompt_tag: str) -> None:
    sql = "INSERT INTO asked_prompts (tag, is_approved) VALUES (?, 0) ON CONFLICT (tag) DO UPDATE SET is_approved = 0"
    tx.execute(sql, (prompt_tag,))


def note_approved(tx: Transaction, prompt_tag: str) -> None:
    tx.defer("UPDATE asked_prompts SET is_approved = 1 WHERE tag = ? AND is_approved = 0", (prompt_tag,))


def forget_asked(tx: Transaction, prompt_tag: str) -> None:
    tx.defer("DELETE FROM asked_prompts WHERE tag = ?", (prompt_tag,))


def asked_among(tx: Transaction, prompt_tags: Sequence[str]) -> dict[str, bool]:
    """For each of these prompts that a person was asked about, whether it then went ahead."""
    found: dict[str, bool] = {}
    for start in range(0, len(prompt_tags), _MAX_PARAMETERS):
        some = prompt_tags[start : start + _MAX_PARAMETERS]
        sql = f"SELECT tag, is_approved FROM asked_prompts WHERE tag IN ({', '.join('?' * len(some))})"
        found |= {tag: bool(is_approved) for tag, is_approved in tx.execute(sql, some).fetchall()}
    return found


def spent(tx: Transaction, account: str, window_seconds: float | None) -> Decimal:
    """The account stays locked until the transaction ends, so that a charge can follow atomically."""
    tx.lock(f"account {account}")
    total = _newest(tx, account)[1]
    if window_seconds is None:
        return total
    return _EXACT.subtract(total, _last(tx, account, now() - round(window_seconds * 1e6))[1])


def charge(tx: Transaction, rule_id: str, account: str, amount: Decimal) -> int:
    """Returns the row's time. A row holds the running total as exact decimal text, so a window costs two look-ups."""
    tx.lock(f"account {account}")
    at, total = _newest(tx, account)
    # A clock that was set back must not put this charge before the last one.
    at, total = max(now(), at + 1), _EXACT.add(total, amount)
    values = (account, at, str(total), rule_id)
    tx.defer("INSERT INTO charges (account, at, total, rule_id) VALUES (?, ?, ?, ?)", values)
    if tx.cache:
        tx.cache.charges[account] = at, total
    return at


def give_back(tx: Transaction, account: str, at: int, amount: Decimal) -> None:
    """Take the charge of this time out of every total that holds it, as if it had never been made."""
    tx.lock(f"account {account}")
    if tx.cache:
        tx.cache.charges.pop(account, None)
    rows = tx.execute("SELECT at, total FROM charges WHERE account = ? AND at >= ?", (account, at)).fetchall()
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        tx.execute(
            f"INSERT INTO charges (account, at, total) VALUES {', '.join(['(?, ?, ?)'] * len(some))} "
            "ON CONFLICT (account, at) DO UPDATE SET total = excluded.total",
            [value for when, total in some for value in (account, when, str(_EXACT.subtract(Decimal(total), amount)))],
        )


def _newest(tx: Transaction, account: str) -> tuple[int, Decimal]:
    known = tx.cache.charges if tx.cache else {}
    if account not in known:
        known[account] = _last(tx, account, 2**62)
    return known[account]


def _last(tx: Transaction, account: str, until: int) -> tuple[int, Decimal]:
    sql = "SELECT at, total FROM charges WHERE account = ? AND at <= ? ORDER BY at DESC LIMIT 1"
    row = tx.execute(sql, (account, until)).fetchone()
    return (row[0], Decimal(row[1])) if row else (0, Decimal(0))
