"""Proof that the record is whole."""

import contextlib
import functools
import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256

from ..store import Store, StoreError, erasures, records, run_rows
from ..store.policies import layers_in
from ..store.records import ERASURE, GENESIS, LANE_SIZE, SALT_LENGTH, RawRecord, chain_hash
from .filters import AuditError
from .search import Progress
from .verify_content import Contents
from .verify_freezes import freeze_mismatch
from .verify_runs import first_mismatch

PAGE = 500
_POLICY_KEY = '"policy":"'


@dataclass(frozen=True, slots=True)
class Verification:
    """`records` and `erased` count what was found sound. `record_id` is the first bad record, where there is one.

    `run_id` is that record's run, if it is known. Without a `record_id`, the chain is whole and that run is listed
    otherwise than its records show. `freeze_id` says the same of a freeze, and is empty if it is not known which.
    """

    ok: bool
    records: int
    erased: int
    head: str | None = None
    record_id: int | None = None
    problem: str | None = None
    run_id: str | None = None
    freeze_id: str | None = None


class _Broken(Exception):
    def __init__(self, record_id: int | None, problem: str) -> None:
        self.record_id = record_id
        self.problem = problem if record_id is None else f"Record {record_id} {problem}"


def head(store: Store) -> str:
    """One token for the end of every lane. Kept elsewhere, it shows later that nothing before it has changed."""
    with store.read() as tx:
        return _token([records.head(tx, lane) for lane in range(tx.lanes)])


def verify(store: Store, saved_head: str | None = None, progress: Progress | None = None) -> Verification:
    walk = _Walk(store, {} if saved_head is None else read_head(saved_head))
    try:
        walk.run(progress)
    except _Broken as fault:
        run = _run_of(store, fault.record_id)
        return Verification(False, walk.sound, walk.erased, None, fault.record_id, fault.problem, run)
    if (found := first_mismatch(store)) is not None:
        run_id = str(found.run_id)
        return Verification(False, walk.sound, walk.erased, problem=f"Run {run_id} {found.problem}", run_id=run_id)
    if (misread := walk.contents.misread) is not None:
        problem = f"Record {misread} reads otherwise than it was written, because its run's row was changed."
        return Verification(False, walk.sound, walk.erased, None, misread, problem, _run_of(store, misread))
    if (frozen := freeze_mismatch(store)) is not None:
        return Verification(False, walk.sound, walk.erased, problem=frozen[1], freeze_id=frozen[0])
    return Verification(True, walk.sound, walk.erased, _token(walk.ends))


def _run_of(store: Store, record_id: int | None) -> str | None:
    with contextlib.suppress(StoreError), store.read() as tx:  # the damage may be in that very column
        return None if record_id is None else run_rows.run_of_record(tx, record_id)
    return None


class _Walk:
    def __init__(self, store: Store, awaited: dict[str, int | None]) -> None:
        self.store, self.awaited = store, awaited
        self.sound = self.erased = 0
        self.policies: set[str] = set()
        self.contents = Contents(store)
        self.covered_by = functools.lru_cache(maxsize=64)(self._read_erasure)
        with store.read() as tx:
            self.ends = [(lane * LANE_SIZE, GENESIS) for lane in range(tx.lanes)]
            self.total = sum(records.head(tx, lane)[0] % LANE_SIZE for lane in range(tx.lanes))

    def run(self, progress: Progress | None) -> None:
        for page in self._pages():
            for row in page:
                self._check(row)
            if progress:
                progress(self.sound, max(self.total, self.sound))
        for link, record_id in self.awaited.items():
            last = (
                self.ends[record_id // LANE_SIZE][0] if record_id and record_id // LANE_SIZE < len(self.ends) else None
            )
            if last is not None and record_id is not None and last < record_id:
                raise _Broken(last + 1, f"is missing: the saved head is record {record_id}, so the tail was lost.")
            raise _Broken(None, f"No record has the saved hash {link}: the record was rewritten, cut or replaced.")

    def _pages(self) -> Iterator[list[RawRecord]]:
        first, size = -(2**63), PAGE
        while True:
            try:
                with self.store.read() as tx:
                    page = records.raw_page(tx, first, size)
                    self.contents.prepare(tx, page)
            except StoreError as fault:
                # One row that is not text spoils its whole page, so go on singly to find it.
                if size > 1:
                    size = 1
                    continue
                with self.store.read() as tx:
                    bad = records.next_id(tx, first)
                raise _Broken(bad, "cannot be read.") from fault
            yield page
            if len(page) < size:
                return
            first = page[-1][0] + 1

    def _check(self, row: RawRecord) -> None:
        record_id, at, run_id, key, kind, name, verdict, rule_id, body, salt, digest, link, erased_by = row
        lane, position = divmod(record_id, LANE_SIZE)
        if not position or not 0 <= lane < len(self.ends):
            raise _Broken(record_id, "stands outside the chain.")
        last, previous = self.ends[lane]
        if record_id != last + 1:
            raise _Broken(last + 1, "is missing.")
        if chain_hash(previous, record_id, at, run_id, key, kind, digest) != link:
            raise _Broken(record_id, "does not follow from the one before it: it was changed or moved.")
        if erased_by is not None:
            if (name, verdict, rule_id, body, salt) != (None,) * 5:
                raise _Broken(record_id, "is marked as erased, but holds content.")
            if kind == ERASURE or not self._was_erased(record_id, erased_by):
                raise _Broken(record_id, "was blanked, and no erasure record covers it.")
            self.erased += 1
        elif body is None or salt is None:
            raise _Broken(record_id, "was blanked, and no erasure record covers it.")
        # With a salt of another length, text could move between columns and give the same digest.
        elif len(salt) != SALT_LENGTH or not self.contents.is_sound(row):
            raise _Broken(record_id, "has had its content changed.")
        elif kind == ERASURE:
            self._check_erasure(record_id)
        else:
            self._check_policy(record_id, body)
        self.ends[lane] = (record_id, link)
        self.sound += 1
        if link in self.awaited and self.awaited[link] in (None, record_id):
            del self.awaited[link]

    def _was_erased(self, record_id: int, erasure_id: object) -> bool:
        """The erasure record comes later in the lane, so the walk will check its own content in turn."""
        if not isinstance(erasure_id, int) or not record_id < erasure_id < (record_id // LANE_SIZE + 1) * LANE_SIZE:
            return False
        spans = self.covered_by(erasure_id)
        place = bisect_right(spans, (record_id, 2**63))
        return place > 0 and record_id <= spans[place - 1][1]

    def _read_erasure(self, erasure_id: int) -> list[tuple[int, int]]:
        with self.store.read() as tx:
            body = erasures.erasure_body(tx, erasure_id)
        try:
            return [(int(first), int(last)) for first, last in json.loads(body or "")["records"]]
        except (TypeError, ValueError, KeyError, OverflowError):
            return []

    def _check_erasure(self, erasure_id: int) -> None:
        spans = self.covered_by(erasure_id)
        with self.store.read() as tx:
            for span in spans:
                if (back := erasures.first_not_erased_by(tx, *span, erasure_id)) is not None:
                    raise _Broken(back, f"was erased by record {erasure_id}, and has been put back.")

    def _check_policy(self, record_id: int, body: str) -> None:
        # Parsing every body would be most of the work, and nearly all name one policy that was already checked.
        start = body.find(_POLICY_KEY) + len(_POLICY_KEY)
        if body[start : start + 64] in self.policies and body.find(_POLICY_KEY, start) < 0:
            return
        try:
            digest = json.loads(body).get("policy")
        except (ValueError, AttributeError):
            raise _Broken(record_id, "cannot be read.") from None
        if digest is not None and digest not in self.policies:
            self._check_text(record_id, digest)

    def _check_text(self, record_id: int, digest: str) -> None:
        with self.store.read() as tx:
            text = records.policy_text(tx, digest)
        if text is None or sha256(text.encode()).hexdigest() != digest:
            fate = "removed" if text is None else "changed"
            raise _Broken(record_id, f"names policy {digest[:12]}, whose text was {fate}.")
        if layers := layers_in(text):
            self._check_text(record_id, layers.base)
            self._check_text(record_id, layers.own)
        self.policies.add(digest)


def _token(ends: list[tuple[int, str]]) -> str:
    return ",".join(f"{record_id}:{link}" for record_id, link in ends if link != GENESIS) or f"0:{GENESIS}"


def read_head(token: str) -> dict[str, int | None]:
    """Each hash with its record's id. A bare hash will do, though it cannot say how much was lost."""
    awaited: dict[str, int | None] = {}
    for part in token.strip().lower().split(","):
        if not (found := re.fullmatch(r"(?:([0-9]{1,19}):)?([0-9a-f]{64})", part)):
            raise AuditError(f"{token[:100]!r} is not a head. Give what `audit head` printed.")
        if found[2] != GENESIS:
            awaited[found[2]] = int(found[1]) if found[1] else None
    return awaited
