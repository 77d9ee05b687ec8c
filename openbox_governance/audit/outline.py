"""The shape of a run: which records make up one step, and which steps stand inside which.

It is worked out without the records' content, so that a page of a long run reads only what it shows.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..protocol.events import start_key
from ..protocol.recorded import RecordedEvent
from ..store import Transaction, damage, run_records
from ..store.run_records import Heading
from ..store.runs import Run
from . import reading


@dataclass(slots=True)
class Attempt:
    """One pass through the gate, and its result. A record that is no start, such as a note, is an attempt alone."""

    start: Heading
    result: Heading | None = None
    # Whether a result is due to it. If several starts share an id, that is the last.
    is_last: bool = False
    # It judged the prompt ahead of a model call, and no model was called under it.
    is_prompt_check: bool = False


@dataclass(slots=True, eq=False)
class Node:
    """A step as a person counts it, or a sub-agent if it has no attempts. `id` is that of its first record.

    A call that is edited or paused passes the gate twice, and is still one step. So is a prompt with its check.
    """

    id: int
    run: Run
    attempts: list[Attempt] = field(default_factory=list)
    # The records of its requests for approval.
    changes: list[Heading] = field(default_factory=list)
    children: "list[Node]" = field(default_factory=list)
    parent: "Node | None" = None
    depth: int = 0

    @property
    def key(self) -> str:
        """Tells it from the other nodes. A sub-agent has the `id` of its first step."""
        return f"{'r' if self.attempts else 'a'}{self.id}"

    @property
    def headings(self) -> list[Heading]:
        return [each for one in self.attempts for each in (one.start, one.result) if each] + self.changes

    def below(self) -> "Iterator[Node]":
        """Everything inside it, in reading order."""
        waiting = self.children[::-1]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.children)


def outline(tx: Transaction, run: Run) -> Node:
    subs = [sub for sub in run_records.descendants(tx, [run.run_id]) if sub.run_id != run.run_id]
    headings: defaultdict[str, list[Heading]] = defaultdict(list)
    for heading in run_records.headings(tx, [each.run_id for each in (run, *subs)]):
        headings[heading.run_id].append(heading)
    built = {each.run_id: _RunOutline(each, headings[each.run_id]) for each in (run, *subs)}
    firsts = run_records.firsts(tx, [sub.run_id for sub in subs])
    openers = {first.run_id: reading.event_of(first).parent_activity_id for first in firsts}
    for sub in subs:
        above = built[str(sub.parent_id)]
        above.holder_of(str(openers.get(sub.run_id))).children.append(built[sub.run_id].top)
    for each in built.values():
        each.fold_prompt_checks()
    top = built[run.run_id].top
    waiting = [top]
    while waiting:
        node = waiting.pop()
        node.children.sort(key=lambda child: child.id)
        for child in node.children:
            child.parent, child.depth = node, node.depth + 1
        waiting += node.children
    return top


class _RunOutline:
    """The steps of one run, without its sub-agents."""

    def __init__(self, run: Run, headings: list[Heading]) -> None:
        self.top = Node(headings[0].id if headings else 0, run)
        self._by_key: dict[str, Node] = {}
        self._changes: defaultdict[str, list[Heading]] = defaultdict(list)
        last_starts: dict[str, Attempt] = {}
        for change in (each for each in headings if each.kind == "approval"):
            self._changes[change.event_key.removeprefix("approval ").partition(" ")[0]].append(change)
        nodes: list[Node] = []
        for heading in headings:
            if heading.kind in reading.STARTS:
                last_starts[reading.result_key(heading)] = attempt = Attempt(heading)
                nodes += self._start(attempt)
        for attempt in last_starts.values():
            attempt.is_last = True
        for heading in headings:
            if heading.kind in reading.STARTS or heading.kind == "approval":
                continue
            started = last_starts.get(heading.event_key) if heading.kind in reading.RESULTS else None
            if started and started.result is None:
                started.result = heading
            else:
                nodes.append(Node(heading.id, run, [Attempt(heading)]))
        self._place(nodes)

    def holder_of(self, activity_id: str) -> Node:
        """The call with this id, or else the run."""
        call = self._by_key.get(start_key(activity_id))
        return call if call and call.attempts[0].start.kind != "operation" else self.top

    def fold_prompt_checks(self) -> None:
        """A pre-screen is recorded as a model call. Where it did not become one, it belongs to the prompt."""
        steps = sorted(self.top.children, key=lambda node: node.id)
        kinds = [node.attempts[0].start.kind if node.attempts else "run" for node in steps]
        self.top.children = []
        for place, node in enumerate(steps):
            follows_prompt = place > 0 and kinds[place - 1] == "prompt"
            is_passed_by = follows_prompt and "tool" in kinds[place + 1 : place + 2]
            if kinds[place] == "model" and not node.children and _is_check(node, follows_prompt, is_passed_by):
                for attempt in node.attempts:
                    attempt.is_prompt_check = True
                if follows_prompt:
                    steps[place - 1].attempts += node.attempts
                    steps[place - 1].changes += node.changes
                    continue
            self.top.children.append(node)

    def _start(self, attempt: Attempt) -> list[Node]:
        """Add the attempt to the call that it goes on with. Returns a new step if there is no such call."""
        start = attempt.start
        resumes = _event_in(start).resumes if start.body else None
        # A coding agent's call keeps its own id, and resumes a request.
        earlier = self._by_key.get(start_key(resumes) if resumes else start.event_key)
        earlier = earlier or self._by_key.get(start.event_key)
        if earlier and _waited(earlier, start):
            node, made = earlier, []
        else:
            made = [node := Node(start.id, self.top.run)]
        node.attempts.append(attempt)
        self._by_key[start.event_key] = node
        self._add_changes(node, start)
        return made

    def _add_changes(self, node: Node, heading: Heading) -> None:
        if heading.body:
            changes = self._changes.get(reading.request_in(damage.body_of(heading.body)) or "", ())
            node.changes += [change for change in changes if change not in node.changes]

    def _place(self, nodes: list[Node]) -> None:
        for node in nodes:
            for attempt in node.attempts:
                self._add_changes(node, attempt.result or attempt.start)
            first = node.attempts[0].start
            is_work = first.kind == "operation"
            holder = self.holder_of(first.event_key.partition(" ")[2].rpartition(" ")[0]) if is_work else self.top
            holder.children.append(node)
        # If the record that asked is damaged, the decisions must still show.
        placed = {change.id for node in nodes for change in node.changes}
        for change in (change for changes in self._changes.values() for change in changes):
            if change.id not in placed and change.erased_by is None:
                self.top.children.append(Node(change.id, self.top.run, [Attempt(change)]))


def _waited(call: Node, start: Heading) -> bool:
    """Whether the call had asked, and had not yet run. A second gate uses the approval just before its own record."""
    has_run = any(change.verdict == "used" and change.id < start.id - 1 for change in call.changes)
    return call.attempts[-1].start.verdict == "require_approval" and not has_run


def _is_check(model_call: Node, follows_prompt: bool, is_passed_by: bool) -> bool:
    last = model_call.attempts[-1]
    is_early = _event_in(last.start).is_prescreen
    if last.result is None:
        return is_early or (is_passed_by and model_call.run.ended_at is None)
    return _event_in(last.result).was_not_needed and (is_early or follows_prompt or last.start.verdict == "allow")


def _event_in(heading: Heading) -> RecordedEvent:
    return RecordedEvent(heading.kind, damage.body_of(heading.body).get("event"))
