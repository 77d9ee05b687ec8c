"""What finds a waiting request among thousands, and when its agent last asked for the answer.

Both are kept beside the requests, whose rows can be large. `words` and `voters` hold real values, so a row goes as soon
as its request stops waiting.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from .approvals import Request
from .clock import now
from .database import Transaction


@dataclass(frozen=True, slots=True)
class Wanted:
    """Every part must match. `terms` are looked for in the names, and with `in_values` in the real values too."""

    terms: Sequence[str] = ()
    in_values: bool = False
    identity: str = ""
    tool: str = ""
    rule_id: str = ""


def put(tx: Transaction, request: Request, rule_ids: Sequence[str], names: str, values: str, voters: str) -> None:
    rules = "".join(f"\n{rule_id}" for rule_id in rule_ids) + "\n"
    about = (request.id, request.requested_at, request.expires_at, request.identity, request.tool, rules)
    remove(tx, request.id)
    columns = "id, requested_at, expires_at, identity, tool, rules, names, voters, words"
    sql = f"INSERT INTO waiting_requests ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
    tx.execute(sql, (*about, names, voters, f"{names} {values}"))


def remove(tx: Transaction, approval_id: str) -> None:
    tx.execute("DELETE FROM waiting_requests WHERE id = ?", (approval_id,))


def unindexed(tx: Transaction) -> list[str]:
    """The requests that have waited since before this table, whose rows are still empty."""
    return [row[0] for row in tx.execute("SELECT id FROM waiting_requests WHERE voters IS NULL").fetchall()]


def first(tx: Transaction, after: Request | None, limit: int) -> list[tuple[int, str]]:
    """The time and id of the oldest requests that wait."""
    where = "state = 'pending' AND expires_at + 0 > ? AND (requested_at, id) > (?, ?)"  # see `approvals.pending`
    sql = f"SELECT requested_at, id FROM approvals WHERE {where} ORDER BY requested_at, id LIMIT ?"
    return tx.execute(sql, (now(), *_place(after), limit)).fetchall()


def matching(tx: Transaction, wanted: Wanted, after: Request | None, limit: int) -> list[tuple[str, int, str]]:
    """The id, time and `voters` of each match, oldest first."""
    searched = "words" if wanted.in_values else "names"
    parts = [(f"{searched} LIKE ? ESCAPE '!'", _holding(term)) for term in wanted.terms]
    parts += [("identity = ?", wanted.identity), ("tool = ?", wanted.tool)]
    parts += [("replace(rules, ?, '') <> rules", wanted.rule_id and f"\n{wanted.rule_id}\n")]
    given = [(condition, value) for condition, value in parts if value]
    always = "voters IS NOT NULL AND expires_at > ? AND (requested_at, id) > (?, ?)"
    where = " AND ".join([always, *(condition for condition, _ in given)])
    sql = f"SELECT id, requested_at, voters FROM waiting_requests WHERE {where} ORDER BY requested_at, id LIMIT ?"
    return tx.execute(sql, (now(), *_place(after), *(value for _, value in given), limit)).fetchall()


def polled_at(tx: Transaction, request: Request) -> int:
    """When its agent was last noted to ask. Making the request counts."""
    row = tx.execute("SELECT polled_at FROM approval_polls WHERE id = ?", (request.id,)).fetchone()
    return int(row[0]) if row else request.requested_at


def note_poll(tx: Transaction, approval_id: str) -> None:
    sql = "INSERT INTO approval_polls (id, polled_at) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET polled_at = ?"
    tx.execute(sql, (approval_id, now(), now()))


def forget_polls(tx: Transaction, approval_id: str) -> None:
    tx.execute("DELETE FROM approval_polls WHERE id = ?", (approval_id,))


def _place(after: Request | None) -> tuple[int, str]:
    return (after.requested_at, after.id) if after else (0, "")


def _holding(text: str) -> str:
    return "%" + text.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
