"""Checks what an export's rows take from other records, which their own hashes do not cover, against those records."""

import json
from hashlib import sha256
from typing import Any

from ..store.clock import as_text
from ..store.records import Record
from .reading import RESULTS, STARTS, result_key


class Claims:
    """For an export that begins at the first record and has no gaps. It keeps a digest for each call and vote.

    A row may say nothing of an outcome or a decision, since it may have been read before there was one.
    """

    def __init__(self) -> None:
        # A subject is one call's result, or one request. Each claim has its line, its name, its subject and its value.
        self._claims: list[tuple[int, str, bytes, bytes]] = []
        self._facts: set[tuple[bytes, bytes]] = set()
        # The subjects of which no later record can say anything else.
        self._settled: set[bytes] = set()
        self._erased: set[bytes] = set()

    def add(self, line: int, row: dict[str, Any], record: Record) -> None:
        ending, decision = [row["output"], row["outcome"]], [row["approver"], row["approver_reason"], row["decided_at"]]
        if record.kind in RESULTS and (subject := _digest(record.run_id, record.event_key)) not in self._settled:
            self._note(subject, record, ending, is_last=True)
        elif record.kind == "approval":
            # Its key names the request even once it is erased.
            subject = _digest(record.run_id, record.event_key.split()[1:2])
            said = [record.body.get("by"), record.body.get("reason"), as_text(record.at)]
            self._note(subject, record, said, is_last=record.verdict != "voted")
        if record.kind in STARTS and ending != [None] * 2:
            self._claims.append((line, "outcome", _digest(record.run_id, result_key(record)), _digest(ending)))
        if "approval_id" in record.body and decision != [None] * 3:
            subject = _digest(record.run_id, [record.body["approval_id"]])
            self._claims.append((line, "approver", subject, _digest(decision)))

    def unconfirmed(self) -> list[tuple[int, str, bool]]:
        """The line and name of each claim that no row bears out, and whether a row contradicts it."""
        return [
            (line, name, subject in self._settled and subject not in self._erased)
            for line, name, subject, value in self._claims
            if (subject, value) not in self._facts
        ]

    def _note(self, subject: bytes, record: Record, value: list[Any], *, is_last: bool) -> None:
        self._facts.add((subject, _digest(value)))
        if is_last:
            self._settled.add(subject)
        if record.erased_by is not None:
            self._erased.add(subject)


def _digest(*values: object) -> bytes:
    return sha256(json.dumps(values, sort_keys=True).encode()).digest()[:16]
