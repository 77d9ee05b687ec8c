"""One invocation of a graph as one run: how its calls become interrupts, and how it pauses, resumes and ends."""

from collections.abc import Iterable
from typing import Any

from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .. import kit
from ..kit import PausableScope, Paused
from ._compat import Node

_KIND = "openbox_approval"


class Invocation:
    """A subclass opens `scope`, and calls `close` when the graph has stopped."""

    scope: PausableScope

    def __init__(self, governance: Governance, runtime: str, agent_name: str | None) -> None:
        self.governance, self.agent_name, self._runtime = governance, agent_name, runtime
        self._paused_turn: str | None = None
        # For each held call, how many resume values its node had when it paused.
        self._answers: dict[str, int] = {}
        # For each call that has paused in this invocation, its node's task and its interrupt.
        self._raised: dict[str, tuple[str, GraphInterrupt]] = {}

    async def resume(self, run_id: str) -> None:
        self.scope = kit.resume_scope(self.governance, run_id, self._runtime, self.agent_name, self._accept)
        await self.scope.open()

    def require_checkpointer(self, has_one: bool, builder: str) -> None:
        if self.governance.options.on_approval == "pause" and not has_one and not kit.is_in_run():
            raise OpenBoxConfigError(
                'on_approval="pause" needs somewhere to keep the graph. '
                f'Pass checkpointer= to {builder}, or use on_approval="wait".'
            )

    def resume_call(self, key: str) -> None:
        """Drop the resume value of a call that had paused, so that an interrupt in its tool does not get it."""
        self._raised.pop(key, None)
        if (keep := self._answers.pop(key, None)) is not None:
            Node().drop_answers(keep)

    def interrupt(self, key: str, tool: str, paused: Paused, state: Any) -> None:
        """Always raises. `state` is the graph's state as the tool would get it."""
        node = Node()
        about = {"run_id": kit.run_id_of(self.scope), "approval_id": paused.approval_id, "reason": paused.reason}
        try:
            node.interrupt({"type": _KIND, "tool": tool, **about})
        except GraphInterrupt as interrupt:
            self._raised[key] = node.task, interrupt
            raise
        finally:
            self._answers[key] = node.answers

    def raise_if_call_paused(self, key: str) -> None:
        """An interrupt is an `Exception`, so code that handles a tool's errors may have caught it."""
        if key in self._raised:
            raise self._raised[key][1]

    def raise_if_task_paused(self, task: str) -> None:
        """The same for all the calls in a node and its subgraphs."""
        raised = [interrupt for place, interrupt in self._raised.copy().values() if place.startswith(task)]
        if raised:
            raise GraphInterrupt([each for interrupt in raised for each in interrupt.args[0]])

    async def close(self, error: BaseException | None, *, waits: bool, was_interrupted: bool) -> None:
        """`waits` says that the graph can be resumed at the calls that wait for approval, if there are any."""
        scope = self.scope
        if scope.approval_ids and waits:
            kit.pause(scope, self._runtime, self.agent_name, {"answers": self._answers}, self._paused_turn)
            error = None
        elif isinstance(error, GraphBubbleUp) or (error is None and was_interrupted):
            scope.stopped("handed over" if isinstance(error, ParentCommand) else "interrupted", "completed")
            error = None
        await scope.close(error)

    def _accept(self, state: dict[str, Any]) -> None:
        self._answers = dict(state["answers"])


def paused_runs(interrupts: Iterable[Any]) -> list[str]:
    """The runs that wait for approval, given the values of a graph's interrupts."""
    return [value["run_id"] for value in interrupts if isinstance(value, dict) and value.get("type") == _KIND]
