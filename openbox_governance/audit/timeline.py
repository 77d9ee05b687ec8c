"""A run as a person reads it: its steps in order, each told once, and whether someone has stopped it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..store import Transaction, run_records, runs
from ..store.clock import as_text
from ..store.runs import Run
from .outline import Node
from .summary import RunSummary
from .tree import StepReader
from .wording import Entry, entry_of, entry_of_run


@dataclass(frozen=True, slots=True)
class Stop:
    """A person, or their freeze, told a run to stop. `run_id` may be that of a run above the one that is read."""

    run_id: str
    by: str
    at: str
    reason: str
    is_freeze: bool


def read_entries(tx: Transaction, top: Node, nodes: Sequence[Node]) -> tuple[RunSummary, dict[Node, Entry]]:
    """The run's summary, and how each of these nodes and of their parents reads."""
    wanted = list(dict.fromkeys([*nodes, *(node.parent for node in nodes if node.parent and node.parent is not top)]))
    reader = StepReader(tx, [top, *wanted])
    steps = {node: reader.steps(node) for node in wanted if node.attempts}
    contexts: dict[Node | None, object] = {
        node: steps[node][0].context if node.attempts else reader.summaries[node.run.run_id].context
        for node in (top, *wanted)
    }
    return reader.summaries[top.run.run_id], {
        node: entry_of(steps[node], contexts.get(node.parent), is_open=node.run.ended_at is None)
        if node.attempts
        else entry_of_run(node.id, reader.summaries[node.run.run_id], contexts.get(node.parent))
        for node in wanted
    }


def stops_of(tx: Transaction, run: Run) -> list[Stop]:
    """Those of the run and of the runs above it, while it was going. Oldest first."""
    line = [run]
    while len(line) <= run.depth and (parent_id := line[-1].parent_id) and (parent := runs.find(tx, parent_id)):
        line.append(parent)
    found = []
    for note in run_records.stops(tx, [each.run_id for each in line]):
        if run.ended_at is None or note.at <= run.ended_at:
            by = note.body["by"]
            reason = note.body.get("reason", "").removeprefix(f"Stopped by {by}.").strip()
            found.append(Stop(note.run_id, by, as_text(note.at), reason, note.rule_id is not None))
    return found
