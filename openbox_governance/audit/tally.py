"""How often each rule gave each verdict, lately."""

from collections import Counter, defaultdict

from ..store import Store, records

RECENT = 20_000


def verdicts_by_rule(store: Store) -> list[tuple[str | None, Counter[str]]]:
    """Over about the last `RECENT` records, so that it costs the same however many there are. Busiest rule first."""
    sql = (
        "SELECT rule_id, verdict, count(*) FROM records WHERE id > ? AND id <= ? AND verdict IS NOT NULL AND "
        "(kind IN ('tool', 'model', 'operation') "
        "OR (kind IN ('prompt', 'tool_result', 'reply') AND verdict = 'block')) "
        "GROUP BY rule_id, verdict"
    )
    tally: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    with store.read() as tx:
        for lane in range(tx.lanes):
            last = records.head(tx, lane)[0]
            first = max(last - RECENT // tx.lanes, lane * records.LANE_SIZE)
            for rule_id, verdict, count in tx.execute(sql, (first, last)).fetchall():
                tally[rule_id][verdict] += count
    return sorted(tally.items(), key=lambda item: (item[0] is None, -item[1].total()))
