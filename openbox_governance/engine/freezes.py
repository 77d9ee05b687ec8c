"""What a freeze means at a gate. It stands outside the policy, so no grant, approval or shadow mode can soften it."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from ..policy import Decision
from ..policy.redaction.redactor import PLACEHOLDER
from ..protocol.events import GovernanceEvent, start_key
from ..protocol.recorded import RecordedEvent
from ..protocol.sharing import SharedFreeze
from ..store import Store, Transaction, freezes, queries, records
from ..store.freezes import StoredFreeze
from ..store.runs import Run
from .actions import is_model_traffic

_STARTS = ("run_started", "prompt", "model", "tool", "operation")


class RunFreezes:
    """The freezes over one run. `line` is the run and then each of its parents, and `context` is its event's."""

    def __init__(self, store: Store, tx: Transaction, line: list[Run], context: dict[str, Any]) -> None:
        self._store, self._tx, self._line, self._context = store, tx, line, context
        self._over = list(filter(self._covers_run, freezes.in_force(tx))) if line[0].may_be_frozen else []

    def halt(self) -> Decision | None:
        """The refusal of the whole run, if a freeze without a tool covers it."""
        for freeze in self._over:
            if freeze.tool is None:
                return refusal_by(freeze)
        return None

    def block(self, event: GovernanceEvent) -> Decision | None:
        """The refusal of an event that starts a frozen tool, or work inside one. A completion is never refused."""
        if not self._over or event.kind not in _STARTS or (event.kind == "operation" and is_model_traffic(event)):
            return None
        for tool in self._tools_around(event):
            for freeze in self._over:
                # An opener's name comes from the record. If that has masked it, it could be any tool's.
                if covers_tool(freeze, tool) or (freeze.tool is not None and PLACEHOLDER.search(tool)):
                    return refusal_by(freeze)
        return None

    def _covers_run(self, freeze: StoredFreeze) -> bool:
        is_its_agent = any(covers_identity(freeze, run.identity) for run in self._line)
        return is_its_agent and all(self._has_context(name, value) for name, value in freeze.context.items())

    def _has_context(self, name: str, value: object) -> bool:
        """An event that does not give the name has the value that its run, or a parent, first gave."""
        (tag,) = self._store.context_tags({name: value})
        if name in self._context:
            return self._store.context_tags({name: self._context[name]}) == [tag]
        return any(tag in run.tags.split() for run in self._line)

    def _tools_around(self, event: GovernanceEvent) -> Iterator[str]:
        """The event's own tool, and then each tool that opened a sub-agent on the way to it."""
        if event.kind in ("tool", "operation"):
            yield str(event.name)
        for run in self._line[:-1]:
            opener: object = event.additions.parent_activity_id
            for first in queries.first_records(self._tx, [run.run_id]):
                opener = RecordedEvent(first.kind, first.body.get("event")).parent_activity_id
            if isinstance(opener, str) and opener.isprintable():
                start = records.find(self._tx, str(run.parent_id), start_key(opener))
                if start is not None and start.kind == "tool":
                    yield str(start.name)


def covers_identity(freeze: StoredFreeze, identity: str) -> bool:
    return freeze.agent is None or freeze.agent.casefold() == identity.casefold()


def covers_tool(freeze: StoredFreeze | SharedFreeze, tool: str) -> bool:
    if freeze.tool is None:
        return False
    name, glob = tool.casefold(), freeze.tool.casefold()
    return name == glob or fnmatchcase(name, glob)


def refusal_by(freeze: StoredFreeze) -> Decision:
    verdict = "halt" if freeze.tool is None else "block"
    return Decision(verdict, f"freeze:{freeze.id}", f"Frozen by {freeze.added_by}: {freeze.reason}")


def over_rules(frozen: Decision | None, ruled: Decision) -> Decision:
    """A frozen call still halts its run if a rule says so."""
    return ruled if frozen is None or ruled.verdict == "halt" else frozen
