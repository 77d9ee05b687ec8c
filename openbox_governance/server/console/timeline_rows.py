"""Which of a run's steps go on one page, and how much of each value, so that no page grows large."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...audit import RunSummary
from ...audit.outline import Node
from ...audit.timeline import read_entries
from ...audit.wording import Entry, Fact, without_content
from ...store import Transaction
from . import values

STEPS = 100
# What the steps of one page may weigh, in bytes of HTML.
ROOM = 300_000
# The longest value that is shown whole: in a list, and on a step's own page.
IN_A_LIST, ALONE = 2_000, 256_000
# `text` in parts.html shows this much whole in any case.
_LEAST = 800
_MOST_FIELDS, _MOST_FACTS = 12, 40
_MARKUP_OF_A_STEP, _MARKUP_OF_A_TEXT = 900, 350


@dataclass(frozen=True, slots=True)
class Row:
    """Texts longer than `limit` show only their two ends, and `is_cut` says whether there are any."""

    node: Node
    entry: Entry
    inside: Entry | None
    limit: int
    is_cut: bool
    weight: int


def read_rows(
    tx: Transaction, top: Node, nodes: Sequence[Node], *, sees_content: bool, limit: int = IN_A_LIST
) -> tuple[RunSummary, list[Row]]:
    """The run's summary, and as many of these steps as fit on a page, from the first on."""
    summary, entries = read_entries(tx, top, nodes[:STEPS])
    if not sees_content:
        summary = replace(summary, context={})
        entries = {node: without_content(entry) for node, entry in entries.items()}
    rows: list[Row] = []
    room = ROOM
    for node in nodes[:STEPS]:
        row = _row(node, entries[node], entries.get(node.parent) if node.parent else None, limit)
        if (room := room - row.weight) < 0 and rows:
            break
        rows.append(row)
    return summary, rows


def has_fields(value: Any) -> bool:
    """Whether the value reads well as a table of names and values."""
    return isinstance(value, dict) and 0 < len(value) <= _MOST_FIELDS and all(len(name) <= 100 for name in value)


def _row(node: Node, entry: Entry, inside: Entry | None, limit: int) -> Row:
    if (surplus := len(entry.facts) - _MOST_FACTS) > 0:
        gap = Fact("more", note=f"{surplus:,} lines are left out here. `runs show` prints them all.")
        entry = replace(entry, facts=(*entry.facts[: _MOST_FACTS // 2], gap, *entry.facts[-_MOST_FACTS // 2 :]))
    texts = list(_texts(entry))
    names = _weight([entry.name or "", inside.name or "" if inside else ""], _LEAST) + _MARKUP_OF_A_STEP
    while (weight := names + _weight(texts, limit)) > ROOM and limit > _LEAST:
        limit = max(limit // 2, _LEAST)
    return Row(node, entry, inside, limit, any(len(text) > limit for text in texts), weight)


def _texts(entry: Entry) -> Iterator[str]:
    for fact in entry.facts:
        yield from (fact.said or "", f"{fact.state}{fact.rule_id}{fact.by}{fact.note}{fact.approval_id}")
        for value in fact.values:
            if has_fields(value):
                yield from (text for name in value for text in (json.dumps(name), values.as_typed(value[name])))
            else:
                yield values.as_typed(value)


def _weight(texts: list[str], limit: int) -> int:
    shown = (text if len(text) <= limit else text[:300] + text[-200:] for text in texts if text)
    return sum(len(values.lines(text).encode()) + _MARKUP_OF_A_TEXT for text in shown)
