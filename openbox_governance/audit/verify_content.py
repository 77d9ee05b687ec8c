"""Checks a record's content against its digest. A part of a compact record's content is in its run's row."""

import functools

from ..store import Store, Transaction, run_rows
from ..store.compaction import UNKNOWN_RUN, RunNames, is_compact, whole
from ..store.records import RawRecord, content_digest
from .verify_runs import names_at_start


class Contents:
    def __init__(self, store: Store) -> None:
        self._names: dict[str, RunNames] = {}
        self._names_at_start = functools.lru_cache(maxsize=64)(functools.partial(names_at_start, store))
        # The first record that is sound itself, and reads otherwise because its run's row was changed.
        self.misread: int | None = None

    def prepare(self, tx: Transaction, page: list[RawRecord]) -> None:
        self._names = run_rows.names(tx, list({row[2] for row in page if is_compact(row[8])}))

    def is_sound(self, row: RawRecord) -> bool:
        """True also if only its run's row is at fault, so that the comparison of runs can say how."""
        record_id, _, run_id, key, _, name, verdict, rule_id, body, salt, digest, _, _ = row

        def fits(run: RunNames) -> bool:
            return content_digest(str(salt), name, verdict, rule_id, whole(str(body), run_id, key, name, run)) == digest

        if fits(self._names.get(run_id, UNKNOWN_RUN)):
            return isinstance(body, str)
        if not is_compact(body) or (names := self._names_at_start(run_id)) is None or not fits(names):
            return False
        self.misread = self.misread or record_id
        return True
