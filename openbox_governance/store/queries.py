"""The queries behind the audit: searching records, listing runs, and counting refusals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from . import damage, records, run_records, run_tools, runs
from .database import Transaction
from .records import BLOCK_SIZE, LANE_SIZE, Record, record_of
from .run_records import HAS_SHADOW, NOT_A_REPEAT
from .runs import Run

# In place of a rule's id, it finds the verdicts that no rule gave, such as a person's stop.
NO_RULE = "(none)"
_OF_AN_IDENTITY = "(SELECT identity FROM runs WHERE runs.run_id = records.run_id) = ?"
# The completion of a blocked call is itself "allowed", and must not pass for an allowed call.
_A_DECISION = "(verdict <> 'allow' OR kind IN ('tool', 'model', 'operation'))"
_OPEN = {"running", "paused"}


@dataclass(frozen=True, slots=True)
class Criteria:
    """What to select. What it says of a shadow only narrows the search, so the caller checks each record's body."""

    since: int | None
    until: int | None
    tools: Sequence[str]
    verdicts: Sequence[str]
    kinds: Sequence[str]
    tags: Sequence[str]
    shadow: bool
    identity: str | None = None
    rules: Sequence[str] = ()
    shadow_verdicts: Sequence[str] = ()
    statuses: Sequence[str] = ()

    @property
    def rule_may_be_real(self) -> bool:
        """Whether `rules` may name the rule of the real verdict. With only a shadow asked for, they name its rule."""
        return bool(self.verdicts) or not self.shadow

    @property
    def reads_shadow(self) -> bool:
        return self.shadow or (bool(self.rules) and not self.verdicts)

    @property
    def times_the_verdict(self) -> bool:
        """Whether a run is in the period by the time of its matching record, and not by its start."""
        return bool(self.rules or self.shadow_verdicts)

    @property
    def selects_calls(self) -> bool:
        """Whether some of a run's records may match and others not."""
        return bool(self.tools or self.verdicts or self.kinds or self.tags or self.shadow or self.rules)


def matching_records(tx: Transaction, criteria: Criteria, ids: range) -> list[Record]:
    clauses, values = _content_clauses(criteria)
    bounds = {"id >= ?": ids.start, "id < ?": ids.stop, "at >= ?": criteria.since, "at < ?": criteria.until}
    given = {
        clause: bound for clause, bound in (bounds | {_OF_AN_IDENTITY: criteria.identity}).items() if bound is not None
    }
    tagged = ["EXISTS (SELECT 1 FROM run_tags WHERE tag = ? AND run_tags.run_id = records.run_id)"] * len(criteria.tags)
    sql = f"SELECT {records.COLUMNS} FROM records WHERE {' AND '.join([*given, *clauses, *tagged])} ORDER BY id"
    return [record_of(row) for row in tx.execute(sql, (*given.values(), *values, *criteria.tags)).fetchall()]


def ids_with_tag(tx: Transaction, tag: str) -> range:
    """From the first to the last record of the runs that have this tag."""
    sql = "SELECT min(id), max(id) FROM run_tags JOIN records ON records.run_id = run_tags.run_id WHERE tag = ?"
    low, high = tx.execute(sql, (tag,)).fetchone()
    return range(0) if low is None else range(low, high + 1)


def ids_since(tx: Transaction, since: int, lanes: Sequence[range]) -> list[range]:
    """Each lane's ids, less the full blocks at its start in which every record is from before this time."""
    sql = f"SELECT min(last_id) FROM record_blocks WHERE latest >= ? GROUP BY last_id / {LANE_SIZE}"
    blocks = {last // LANE_SIZE: last - BLOCK_SIZE for (last,) in tx.execute(sql, (since,)).fetchall()}
    return [
        range(blocks.get(ids.start // LANE_SIZE, (ids.stop - 1) // BLOCK_SIZE * BLOCK_SIZE) + 1, ids.stop)
        for ids in lanes
    ]


def runs_before(tx: Transaction, criteria: Criteria, before: tuple[int, str], limit: int) -> list[tuple[Run, bool]]:
    """Runs before this start time and id, newest first, each with whether it has a matching record."""
    matches, values = _holds_a_match(criteria)
    source, time = "runs WHERE", "started_at"
    if criteria.tools and not criteria.tags and criteria.identity is None:
        run_ids = run_tools.runs_before(tx, criteria.tools, _last_blocks(tx.lanes), criteria.since or 0, before, limit)
        if not run_ids:
            return []
        sql = f"SELECT {matches}, {runs.COLUMNS} FROM runs WHERE {_one_of('run_id', run_ids)}"
        found = {row[1]: (Run(*row[1:]), bool(row[0])) for row in tx.execute(sql, (*values, *run_ids)).fetchall()}
        return [found[run_id] for run_id in run_ids if run_id in found]
    if criteria.tags:
        # The first tag's index has its runs in order, so a page costs the same for a rare tag and a common one.
        other = "EXISTS (SELECT 1 FROM run_tags AS other WHERE other.tag = ? AND other.run_id = runs.run_id) AND "
        source = f"run_tags JOIN runs USING (run_id) WHERE tag = ? AND {other * (len(criteria.tags) - 1)}"
        time = "run_started_at"
    identities = [] if criteria.identity is None else [criteria.identity]
    source += " identity = ? AND" * len(identities)
    if criteria.statuses and _OPEN.issuperset(criteria.statuses):
        source += " ended_at IS NULL AND"
    # The match is a column and not a condition, so that a transaction stays short when few runs match.
    sql = (
        f"SELECT {matches}, {runs.COLUMNS} FROM {source} {time} >= ? AND ({time}, run_id) < (?, ?) "
        f"ORDER BY {time} DESC, run_id DESC LIMIT ?"
    )
    rows = tx.execute(sql, (*values, *criteria.tags, *identities, criteria.since or 0, *before, limit)).fetchall()
    return [(Run(*row[1:]), bool(row[0])) for row in rows]


def first_records(tx: Transaction, run_ids: Sequence[str], columns: str = records.COLUMNS) -> list[Record]:
    firsts = f"SELECT min(id) FROM records WHERE {_one_of('run_id', run_ids)} GROUP BY run_id"
    rows = tx.execute(f"SELECT {columns} FROM records WHERE id IN ({firsts})", run_ids)
    return [record_of(row) for row in rows.fetchall()]


def runs_open_at(tx: Transaction, criteria: Criteria, before: tuple[int, str], limit: int) -> list[tuple[Run, bool]]:
    """As `runs_before`, for the runs that began before `since` and had not ended by then."""
    matches, values = _holds_a_match(criteria)
    # The sum keeps the database from going through all the earlier runs by their start.
    earlier = "started_at + 0 < ? AND (started_at + 0, run_id) < (?, ?)"
    halves = [f"SELECT {runs.COLUMNS} FROM runs WHERE ended_at {end} AND {earlier}" for end in ("IS NULL", ">= ?")]
    newest = "ORDER BY started_at DESC, run_id DESC"
    source = f"SELECT {runs.COLUMNS} FROM ({' UNION ALL '.join(halves)}) AS halves {newest} LIMIT ?"
    sql = f"SELECT {matches}, {runs.COLUMNS} FROM ({source}) AS runs {newest}"
    bounds = (criteria.since, *before)
    rows = tx.execute(sql, (*values, *bounds, criteria.since, *bounds, limit)).fetchall()
    return [(Run(*row[1:]), bool(row[0])) for row in rows]


def candidates(
    tx: Transaction, criteria: Criteria, run_ids: Sequence[str], after: int = 0, limit: int = runs.NO_LIMIT
) -> list[tuple[int, str | None, object]]:
    """The id and rule of each record of these runs that may match, with its body if only that can tell."""
    clauses, values = _call_clauses(criteria)
    body = f"CASE WHEN {HAS_SHADOW} THEN body END" if criteria.reads_shadow else "NULL"
    found = []
    for marks, some in run_records.batches(run_ids):
        # The sums keep the database to the index by run.
        where = " AND ".join([f"run_id IN ({marks})", "id + 0 > ?", *clauses])
        sql = f"SELECT id, rule_id, {body} FROM records WHERE {where} ORDER BY id + 0 LIMIT ?"
        found += damage.rows(tx, sql, (*some, after, *values, limit))
    return found


def _last_blocks(lanes: int) -> str:
    """A query for the newest records of each lane, which take in all that are in no full block."""
    return " UNION ALL ".join(
        f"SELECT run_id, name FROM (SELECT run_id, name FROM records WHERE id > {lane * LANE_SIZE} "
        f"AND id < {(lane + 1) * LANE_SIZE} ORDER BY id DESC LIMIT {BLOCK_SIZE}) AS lane"
        for lane in range(lanes)
    )


def _holds_a_match(criteria: Criteria) -> tuple[str, list[object]]:
    """An expression on `runs` for whether one record meets all the conditions, and its parameters."""
    # With a tag alone, `run_tags` has the answer.
    if not replace(criteria, tags=criteria.tags[1:]).selects_calls:
        return "1 = 1", []
    clauses, values = _call_clauses(criteria)
    # Not EXISTS, for which PostgreSQL may read the whole record on every page.
    return f"(SELECT 1 FROM records WHERE {' AND '.join(['records.run_id = runs.run_id', *clauses])} LIMIT 1)", values


def _call_clauses(criteria: Criteria) -> tuple[list[str], list[object]]:
    """Conditions on `records` for all that must hold of one and the same record."""
    clauses, values = _content_clauses(criteria)
    # A tag is a keyed hash that is never shown, so an agent's own data cannot hold it.
    clauses += ["body LIKE ?"] * len(criteria.tags)
    values += [f'%"{tag}"%' for tag in criteria.tags]
    for clause, bound in (("at >= ?", criteria.since), ("at < ?", criteria.until)):
        if bound is not None and criteria.times_the_verdict:
            clauses.append(clause)
            values.append(bound)
    return clauses, values


def _content_clauses(criteria: Criteria) -> tuple[list[str], list[object]]:
    """Conditions on `records` for the tools, verdicts, kinds, rules and shadow, and their parameters."""
    clauses: list[str] = []
    values: list[object] = []
    for column, names, also in (
        ("name", criteria.tools, [run_tools.OF_A_TOOL]),
        ("verdict", criteria.verdicts, [NOT_A_REPEAT] if criteria.rules else [_A_DECISION]),
        ("kind", criteria.kinds, []),
    ):
        if names:
            clauses += [_one_of(column, names), *also]
            values += names
    if criteria.shadow:
        clauses.append(HAS_SHADOW)
    elif criteria.rules:
        of_a_rule = _one_of(f"COALESCE(rule_id, '{NO_RULE}')", criteria.rules)
        clauses.append(f"({of_a_rule}{f' OR {HAS_SHADOW}' * criteria.reads_shadow})")
        values += criteria.rules
    return clauses, values


def _one_of(column: str, values: Sequence[str]) -> str:
    return f"{column} IN ({', '.join('?' * len(values))})"
