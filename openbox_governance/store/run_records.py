"""The records of a run and its sub-agents: a light list of them all, their totals, and the few that a page shows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from ..protocol.recorded import HAS_OUTPUT, IS_PRESCREEN, NOT_RUN, RESUMES
from . import damage, runs
from .damage import Salvaged
from .database import Transaction
from .runs import Run

T = TypeVar("T")

_AT_ONCE = 500
# After a halt every event is answered with it, the completions and the ending too, so only the first is a result's own.
# A run's start carries its prompt, so the two being refused is one refusal. So is an overruled call's second gate.
_A_REFUSAL = """CASE
    WHEN verdict = 'allow' THEN 0
    WHEN kind = 'run_started' AND EXISTS (
        SELECT 1 FROM records AS asked WHERE asked.run_id = records.run_id
        AND asked.kind = 'prompt' AND asked.verdict IN ('block', 'halt')) THEN 0
    WHEN verdict IN ('block', 'rejected', 'expired') THEN 1
    WHEN verdict = 'overruled' AND body NOT LIKE '%"gated_again":true%' THEN 1
    WHEN verdict = 'halt' AND kind IN ('prompt', 'tool', 'model', 'operation') THEN 1
    WHEN verdict = 'halt' AND kind IN ('tool_result', 'reply') AND rule_id IS NOT NULL AND NOT EXISTS (
        SELECT 1 FROM records AS earlier WHERE earlier.run_id = records.run_id
        AND earlier.id < records.id AND earlier.verdict = 'halt') THEN 1
    ELSE 0 END"""
HAS_SHADOW = """body LIKE '%"shadow":{%'"""
# Anything but the answers that repeat a halt. The sum keeps the database to the index by run.
NOT_A_REPEAT = """(COALESCE(verdict, '') <> 'halt' OR NOT EXISTS (
    SELECT 1 FROM records AS earlier WHERE earlier.run_id = records.run_id AND earlier.id + 0 < records.id
    AND earlier.verdict = 'halt' AND COALESCE(earlier.rule_id, '') = COALESCE(records.rule_id, '')))"""
# The end of a model call that was never sent, such as a pre-screen. An output could hold the same words.
_NO_REPLY = f"COALESCE(body, '') LIKE '%{NOT_RUN}%' AND body NOT LIKE '%{HAS_OUTPUT}%'"
_LINKS_TO_OTHERS = f"""verdict = 'require_approval' OR (kind = 'reply' AND {_NO_REPLY})
    OR (kind = 'tool' AND body LIKE '%{RESUMES}%') OR (kind = 'model' AND body LIKE '%{IS_PRESCREEN}%')"""


class Heading(NamedTuple):
    """A record without its content. It has a `body` only if that may tie it to another record."""

    id: int
    run_id: str
    event_key: str
    kind: str
    verdict: str | None
    is_refusal: int
    erased_by: int | None
    body: str | None


def descendants(tx: Transaction, run_ids: Sequence[str]) -> list[Run]:
    """The sub-agents of these runs, at any depth. Each comes once, and after its parent unless that was asked for."""
    found: dict[str, Run] = {}
    while run_ids:
        level = [
            Run(*row)
            for marks, some in batches(run_ids)
            for row in tx.execute(f"SELECT {runs.COLUMNS} FROM runs WHERE parent_id IN ({marks})", some).fetchall()
        ]
        run_ids = [run.run_id for run in level if run.run_id not in found]
        found |= {run.run_id: run for run in level}
    return list(found.values())


def headings(tx: Transaction, run_ids: Sequence[str]) -> list[Heading]:
    """Oldest first."""
    texts = ", ".join(f"CAST({column} AS TEXT)" for column in ("event_key", "kind", "verdict"))
    columns = f"id, run_id, {texts}, {_A_REFUSAL}, erased_by, CASE WHEN {_LINKS_TO_OTHERS} THEN body END"
    found: list[Heading] = []
    for marks, some in batches(run_ids):
        found += map(Heading._make, damage.rows(tx, f"SELECT {columns} FROM records WHERE run_id IN ({marks})", some))
    return sorted(found)


def count(tx: Transaction, run_ids: Sequence[str]) -> int:
    """How many records these runs have. The index alone tells."""
    sql = "SELECT count(*) FROM records WHERE run_id IN ({})"
    return sum(tx.execute(sql.format(marks), some).fetchone()[0] for marks, some in batches(run_ids))


def refusals_and_replies(tx: Transaction, run_ids: Sequence[str]) -> dict[str, tuple[int, int]]:
    """For each run, how many things were refused, and how many model calls were made and have ended."""
    sums = f"sum({_A_REFUSAL}), sum(CASE WHEN kind = 'reply' AND NOT ({_NO_REPLY}) THEN 1 ELSE 0 END)"
    return {
        row[0]: (row[1], row[2])
        for marks, some in batches(run_ids)
        for row in tx.execute(
            f"SELECT run_id, {sums} FROM records WHERE run_id IN ({marks}) GROUP BY run_id", some
        ).fetchall()
    }


def with_ids(tx: Transaction, ids: Sequence[int]) -> list[Salvaged]:
    return _read(tx, "id IN ({})", ids)


def sound(tx: Transaction, ids: Sequence[int]) -> dict[int, Salvaged]:
    """Those of these records that are not damaged, by id."""
    return {record.id: record for record in with_ids(tx, ids) if not record.is_damaged}


def last_policy(tx: Transaction, run_id: str) -> str | None:
    """The digest of the policy that last judged the run, as far as its sound records tell."""
    ids = [row[0] for row in tx.execute("SELECT id FROM records WHERE run_id = ?", (run_id,)).fetchall()]
    for record_id in sorted(ids, reverse=True):
        for record in sound(tx, [record_id]).values():
            if "policy" in record.body:
                return str(record.body["policy"])
    return None


def firsts(tx: Transaction, run_ids: Sequence[str]) -> list[Salvaged]:
    return _read(tx, "id IN (SELECT min(id) FROM records WHERE run_id IN ({}) GROUP BY run_id)", run_ids)


def yeses(tx: Transaction, run_ids: Sequence[str]) -> list[Salvaged]:
    keys = "event_key > 'approval ' AND event_key < 'approval!'"
    return _read(tx, f"run_id IN ({{}}) AND {keys} AND verdict IN ('voted', 'approved')", run_ids)


def stops(tx: Transaction, run_ids: Sequence[str]) -> list[Salvaged]:
    """The notes that a person or a freeze stopped these runs."""
    notes = _read(tx, "run_id IN ({}) AND event_key > 'note stopped ' AND event_key < 'note stopped!'", run_ids)
    return [note for note in notes if "by" in note.body]


def batches(values: Sequence[T]) -> Iterator[tuple[str, Sequence[T]]]:
    """As many values as one statement can take, with a placeholder for each."""
    for start in range(0, len(values), _AT_ONCE):
        some = values[start : start + _AT_ONCE]
        yield ", ".join("?" * len(some)), some


def _read(tx: Transaction, where: str, values: Sequence[object]) -> list[Salvaged]:
    found = [record for marks, some in batches(values) for record in damage.read(tx, where.format(marks), some)]
    return sorted(found, key=lambda record: record.id)
