"""A cursor: how far a reader of the feed has come in each lane, and what it found there."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256

from ..store.feed import Link
from ..store.records import LANE_SIZE
from .filters import AuditError

# Stands for a cursor before the first record.
START = "start"
_FORM = re.compile(r"(([0-9a-f]{8})-([0-9a-f]{8})-([0-9a-f]{1,16})-([0-9a-f.]{1,207})-([0-9a-f]{16}))-([0-9a-f]{8})")


class BadCursor(AuditError):
    """The text is not a cursor of this store."""


class LostCursor(BadCursor):
    """The reader has records that the store no longer holds."""


@dataclass(frozen=True, slots=True)
class Cursor:
    """`ids` has the last record read from each lane, `digest` covers their hashes, and `newest` is their latest time.

    `store` tells the store from others, and `era` names its last restore from a backup.
    """

    store: str
    era: str
    newest: int
    ids: tuple[int, ...]
    digest: str

    @classmethod
    def at(cls, store: str, era: str, ends: Iterable[Link]) -> "Cursor":
        ends = sorted(ends)
        digest = sha256("".join(end.hash for end in ends).encode()).hexdigest()[:16]
        return cls(store, era, max([0, *(end.at for end in ends)]), tuple(end.id for end in ends), digest)

    @classmethod
    def read(cls, text: str) -> "Cursor":
        found = _FORM.fullmatch(text.strip().lower())
        if not found or found[7] != _checksum(found[1]):
            raise BadCursor(
                f"{text[:60]!r} is not a cursor, or was cut or changed. Give the last one that the feed returned, "
                f"or {START!r} for the first record."
            )
        positions = enumerate(int(part or "0", 16) for part in found[5].split("."))
        ids = tuple(lane * LANE_SIZE + position for lane, position in positions if 0 < position < LANE_SIZE)
        return cls(found[2], found[3], int(found[4], 16), ids, found[6])

    def __str__(self) -> str:
        by_lane = dict(divmod(record_id, LANE_SIZE) for record_id in self.ids)
        positions = ".".join(f"{by_lane.get(lane, 0):x}" for lane in range(max(by_lane, default=0) + 1))
        text = f"{self.store}-{self.era}-{self.newest:x}-{positions}-{self.digest}"
        return f"{text}-{_checksum(text)}"


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
