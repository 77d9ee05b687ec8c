"""The policies that the store keeps. A layered one is kept as a short text that names its two files' digests."""

import json
from typing import NamedTuple

from .clock import now
from .database import Transaction

_START = '{"layers": '  # no policy can begin so, since "layers" is not one of its keys


class Layers(NamedTuple):
    """The digests of the base and of an agent's own file, and the name of that agent's key."""

    base: str
    key_name: str
    own: str

    @property
    def text(self) -> str:
        return json.dumps({"layers": self._asdict()})


def layers_in(text: str | None) -> Layers | None:
    """None for the text of a single file."""
    if text is None or not text.startswith(_START):
        return None
    try:
        return Layers(**json.loads(text)["layers"])
    except (ValueError, TypeError):
        return None


def layers_of(tx: Transaction, digest: str) -> Layers | None:
    """As `layers_in`, without fetching the text of a single file, which may be large."""
    sql = "SELECT text FROM policies WHERE digest = ? AND substr(text, 1, ?) = ?"
    row = tx.execute(sql, (digest, len(_START), _START)).fetchone()
    return layers_in(row[0]) if row else None


def keep(tx: Transaction, digest: str, text: str) -> bool:
    """Whether the text is new to the store."""
    sql = "INSERT INTO policies (digest, text, kept_at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    return bool(tx.execute(sql, (digest, text, now())).rowcount)


def has(tx: Transaction, digest: str) -> bool:
    return tx.execute("SELECT digest FROM policies WHERE digest = ?", (digest,)).fetchone() is not None


def has_other_than(tx: Transaction, digest: str) -> bool:
    return tx.execute("SELECT digest FROM policies WHERE digest <> ? LIMIT 1", (digest,)).fetchone() is not None


def files(tx: Transaction) -> dict[str, int | None]:
    """By digest, when each single file's text was first used. None if that was before the store noted such times."""
    sql = "SELECT digest, kept_at FROM policies WHERE substr(text, 1, ?) <> ? ORDER BY digest"
    return dict(tx.execute(sql, (len(_START), _START)).fetchall())


def starting_with(tx: Transaction, prefix: str, limit: int) -> list[str]:
    sql = "SELECT digest FROM policies WHERE substr(digest, 1, ?) = ? ORDER BY digest LIMIT ?"
    return [row[0] for row in tx.execute(sql, (len(prefix), prefix, limit)).fetchall()]


def change_ids(tx: Transaction) -> list[int]:
    """The ids of the records of changes, oldest first."""
    sql = "SELECT id FROM records WHERE run_id = '' AND event_key > 'policy ' AND event_key < 'policy!'"
    return sorted(record_id for (record_id,) in tx.execute(sql).fetchall())
