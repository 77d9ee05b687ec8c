"""Proof that an export is whole, with no store."""

import json
import marshal
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..store.feed import Proof
from ..store.records import ERASURE, GENESIS, LANE_SIZE, SALT_LENGTH, Record, chain_hash, content_digest
from .cursors import START, Cursor
from .export import DECISION_FIELDS, checksum_of, own_fields
from .export_file import read_rows
from .filters import AuditError
from .reading import STARTS
from .verify import read_head
from .verify_claims import Claims

Row = dict[str, Any]
Rows = Iterator[tuple[int, Row | None]]

_IF_FILTERED = "If the export was filtered, pass --filtered. If it began at a cursor, pass that as --after."
_ALWAYS_UNCHECKED = (
    "A row's caveats, and the rest of what it takes from other records. A checksum shows a plain edit there, but "
    "anyone can compute a new one.",
    "The texts of policies, and whether keyed hashes such as context tags fit their values. Those need the store.",
)


@dataclass(frozen=True, slots=True)
class FileVerification:
    """`records` and `erased` count what was found sound. `unchecked` says what this check cannot show."""

    ok: bool
    records: int
    erased: int
    problem: str | None = None
    line: int | None = None
    unchecked: tuple[str, ...] = ()


class _Broken(Exception):
    def __init__(self, line: int | None, problem: str) -> None:
        self.line, self.problem = line, problem if line is None else f"Line {line}: {problem}"


def verify_file(
    path: Path, saved_head: str | None = None, *, after: str | None = None, filtered: bool = False
) -> FileVerification:
    """The caller says whether rows may be absent. If the file said so, whoever removed a row could say so too."""
    if filtered and saved_head is not None:
        raise AuditError("A head vouches only for an unbroken chain, and a filtered export has gaps. Leave one out.")
    walk = _Walk(path, () if after is None or after == START else Cursor.read(after).ids, filtered)
    walk.awaited = {} if saved_head is None else read_head(saved_head)
    try:
        walk.run()
    except _Broken as fault:
        return FileVerification(False, walk.sound, walk.erased, fault.problem, fault.line)
    return FileVerification(True, walk.sound, walk.erased, unchecked=tuple(walk.unchecked(saved_head is not None)))


class _Walk:
    def __init__(self, path: Path, starts: tuple[int, ...], filtered: bool) -> None:
        self.path, self.filtered = path, filtered
        self.sound = self.erased = 0
        self.awaited: dict[str, int | None] = {}
        # For each lane: the id after which the file begins, the last id and hash so far, and the id that the head has.
        self.starts = {record_id // LANE_SIZE: record_id for record_id in starts}
        self.ends: dict[int, tuple[int, str]] = {}
        self.vouched: dict[int, int] = {}
        # The ids and lines of erased rows, by the erasure record that is still to come.
        self.blanks: dict[int, list[tuple[int, int]]] = defaultdict(list)
        # How many rows each erasure record so far has covered.
        self.erasures: dict[int, int] = {}
        self.claims = None if filtered or starts else Claims()

    def run(self) -> None:
        rows = read_rows(self.path)
        for line, row in rows:
            if not self.sound and (row is None or not row.keys() & {"proof", "checksum"}):
                raise AuditError(
                    f"Line {line} of {self.path} is not a row with a `proof`. Only JSON Lines from `audit export` can "
                    "be checked, one row to a line: not CSV, and not an earlier version's export."
                )
            if row is None:
                raise _Broken(line, "it is not one row of JSON, so it was cut or changed.")
            record, proof = _checked(line, row)
            self._place(line, record, proof, rows)
            self._note_erasure(line, record)
            if self.claims:
                self.claims.add(line, row, record)
            self.sound += 1
        if not self.sound:
            raise AuditError(f"{self.path} has no rows, so there is nothing to check.")
        self._finish()

    def unchecked(self, has_head: bool) -> Iterator[str]:
        if self.filtered:
            yield "Whether rows were removed or invented. In a filtered export each row is checked only against itself."
        elif not has_head:
            yield "A cut tail or a rewritten chain. Those show only against a head saved elsewhere: pass --head."
        elif later := sum(last - self.vouched.get(lane, self._start(lane)) for lane, (last, _) in self.ends.items()):
            yield f"Whether the {later:,} rows that are later than the head were cut short or rewritten."
            if doubted := sum(n for by, n in self.erasures.items() if by > self.vouched.get(by // LANE_SIZE, 0)):
                yield f"Whether {doubted:,} blank rows were really erased: their erasure is later than the head."
        if self.starts:
            yield "The records before the cursor."
        if self.claims is None:
            yield "The outcome and approver in a call's row. The rows of its result and its approval are the proof."
        elif lines := [line for line, _, _ in self.claims.unconfirmed()]:
            yield f"{len(lines):,} outcomes or approvers whose own rows are not in the file, from line {lines[0]} on."
        if self.blanks:
            yield f"Whether {sum(map(len, self.blanks.values())):,} blank rows were erased on the record."
        if len(self.ends) > 1:
            yield "The order between rows of different lanes, which the record does not fix. Their times were checked."
        yield from _ALWAYS_UNCHECKED

    def _start(self, lane: int) -> int:
        return self.starts.get(lane, lane * LANE_SIZE)

    def _place(self, line: int, record: Record, proof: Proof, rest: Rows) -> None:
        lane = record.id // LANE_SIZE
        last, previous = self.ends.get(lane, (self._start(lane), proof.previous if lane in self.starts else GENESIS))
        if record.id <= last:
            fate = "is repeated or out of order" if self.filtered else "is repeated"
            raise _Broken(line, f"record {record.id} {'is before the cursor' if lane not in self.ends else fate}.")
        if record.id == last + 1:
            if proof.previous != previous:
                raise _Broken(line, f"record {record.id} does not follow from the one before it: one was changed.")
        elif not self.filtered:
            if found := next((number for number, row in rest if row and row.get("id") == last + 1), None):
                raise _Broken(
                    line, f"record {record.id} is out of order. It follows record {last + 1}, on line {found}."
                )
            raise _Broken(line, f"record {last + 1} is missing before record {record.id}. {_IF_FILTERED}")
        self.ends[lane] = (record.id, record.hash)
        if record.hash in self.awaited and self.awaited[record.hash] in (None, record.id):
            del self.awaited[record.hash]
            self.vouched[lane] = record.id

    def _note_erasure(self, line: int, record: Record) -> None:
        """Anyone can blank a row and keep its hash. Only a later erasure record shows that it was meant."""
        if record.erased_by is not None:
            self.blanks[record.erased_by].append((record.id, line))
            self.erased += 1
        elif record.kind == ERASURE:
            spans = record.body.get("records", ())
            self.erasures[record.id] = len(self.blanks[record.id])
            for record_id, its_line in self.blanks.pop(record.id, ()):
                if not any(first <= record_id <= last for first, last in spans):
                    raise _Broken(its_line, f"record {record_id} was blanked, and no erasure record covers it.")

    def _finish(self) -> None:
        if self.blanks and not self.filtered:
            record_id, line = min(blanks[0] for blanks in self.blanks.values())
            raise _Broken(
                line,
                f"record {record_id} was blanked, and no erasure record in the file covers it. If it was erased while "
                "the export was made, export again.",
            )
        for line, name, is_contradicted in self.claims.unconfirmed() if self.claims else ():
            if is_contradicted:
                raise _Broken(line, f"what it says of the call's {name} differs from the record of that.")
        for link, awaited_id in self.awaited.items():
            if awaited_id is not None:
                lane = awaited_id // LANE_SIZE
                if awaited_id <= self._start(lane):
                    continue
                if (last := self.ends.get(lane, (self._start(lane), ""))[0]) < awaited_id:
                    raise _Broken(None, f"Record {last + 1} is missing: the saved head is record {awaited_id}.")
            raise _Broken(None, f"No row has the saved hash {link}: the record was rewritten, cut or replaced.")


def _checked(line: int, row: Row) -> tuple[Record, Proof]:
    """The record that a row stands for, once its hash and its fields agree with its proof."""
    try:
        proof = Proof(**row["proof"])
        place = (row["id"], proof.at, row["run_id"] or "", proof.event_key, row["kind"])
        content = (row["name"], row["verdict"], row["rule_id"])
        record = Record(*place, *content, json.loads(proof.body or "{}"), row["hash"], row["erased_by"])
        is_chained = type(record.id) is int and chain_hash(proof.previous, *place, proof.digest) == record.hash
        if record.erased_by is not None:
            is_blank = (*content, proof.body, proof.salt) == (None,) * 5
            has_its_content = is_blank and type(record.erased_by) is int and record.kind != ERASURE
        else:
            salt, body = proof.salt or "", proof.body or ""
            has_its_content = len(salt) == SALT_LENGTH and content_digest(salt, *content, body) == proof.digest
        changed = _changed_field(row, record)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        raise _Broken(line, "a field is missing or has the wrong type, so the row was changed.") from None
    if not is_chained or not has_its_content:
        raise _Broken(line, f"record {record.id} does not match its hash, so it was changed.")
    if changed:
        raise _Broken(line, f"the `{changed}` of record {record.id} was changed.")
    if row.get("checksum") != checksum_of(row):
        raise _Broken(line, f"record {record.id} does not match its checksum, so a field was changed or added.")
    return record, proof


def _changed_field(row: Row, record: Record) -> str | None:
    """The first field that says otherwise than the hashed content that it was taken from."""
    borrowed = {"caveats"}  # another version may word them otherwise
    if record.kind in STARTS:
        borrowed |= {"output", "outcome"}
    if "approval_id" in record.body:
        borrowed |= set(DECISION_FIELDS)
    if record.kind == "approval" and record.body:
        borrowed |= {"agent", "context"}
    if record.body and not record.body.get("identity"):
        borrowed.add("identity")
    own = {name: value for name, value in own_fields(record).items() if name not in borrowed}
    # Not `==`, to which 1 is true. `marshal` is much quicker than JSON, but minds the order of keys.
    if marshal.dumps([row[name] for name in own], 2) == marshal.dumps([*own.values()], 2):
        return None
    return next((name for name in own if _as_json(row[name]) != _as_json(own[name])), None)


def _as_json(value: object) -> str:
    return json.dumps(value, sort_keys=True)
