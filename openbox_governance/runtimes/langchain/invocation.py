"""One invocation of a graph as one governed run. Its first governed call opens it, and the graph's end closes it."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphBubbleUp, ParentCommand
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .. import kit
from ..kit import PausableScope, Paused, settled
from ._compat import Graph
from .messages import CHAT, abandoned_replies, unanswered_calls

_RUNTIME = "langchain"
_KIND = "openbox_approval"
_joining = threading.Lock()


class Invocation:
    scope: PausableScope

    def __init__(self, governance: Governance, graph: Graph) -> None:
        self._governance, self._graph = governance, graph
        self._opened: Future[BaseException | None] = Future()
        self._ended = False
        self._paused_turn: str | None = None
        # For each held call, how many resume values its node had when it paused.
        self._answers: dict[str, int] = {}

    @classmethod
    async def join(cls, governance: Governance, messages: Sequence[BaseMessage], model: str | None) -> "Invocation":
        """The open run of the current node's graph. After a resume, parallel tools all arrive here at once."""
        graph = Graph()
        with _joining:
            known: dict[Governance, Invocation] = vars(graph.loop).setdefault("openbox_invocations", {})
            if is_first := governance not in known:
                known[governance] = cls(governance, graph)
                graph.at_end(known[governance]._end)
        self = known[governance]
        if is_first:
            try:
                await self._open(messages, model)
            except BaseException as error:
                self._opened.set_result(error)
            else:
                self._opened.set_result(None)
        await settled(self._opened)
        if (failure := self._opened.result()) is not None:
            raise failure
        return self

    def resume_call(self, key: str) -> None:
        """Drop the resume value of a call that had paused, so that an interrupt in its tool does not get it."""
        if (keep := self._answers.pop(key, None)) is not None:
            Graph().drop_answers(keep)

    def interrupt(self, key: str, tool: str, paused: Paused, messages: Sequence[BaseMessage]) -> None:
        graph = Graph()
        reply_id = next((each.id for each in reversed(messages) if key in CHAT.calls_in(each)), None)
        self._paused_turn = reply_id and self._turn_id(reply_id)
        about = {"run_id": kit.run_id_of(self.scope), "approval_id": paused.approval_id, "reason": paused.reason}
        try:
            graph.interrupt({"type": _KIND, "tool": tool, **about})
        finally:
            self._answers[key] = graph.answers

    async def _open(self, messages: Sequence[BaseMessage], model: str | None) -> None:
        governance, graph = self._governance, self._graph
        if paused := _paused_runs(graph.open_interrupts()):
            self.scope = kit.resume_scope(governance, paused[0], _RUNTIME, graph.agent_name, self._accept)
            await self.scope.open()
            return
        if governance.options.on_approval == "pause" and not graph.has_checkpointer and not kit.is_in_run():
            raise OpenBoxConfigError(
                'on_approval="pause" needs somewhere to keep the graph. '
                'Pass checkpointer= to create_agent, or use on_approval="wait".'
            )
        await kit.withdraw_abandoned(governance, list(map(self._turn_id, abandoned_replies(messages))))
        self.scope = CHAT.run_scope(governance, messages, model=model, agent_name=graph.agent_name, can_pause=True)
        await self.scope.open()
        CHAT.note_unanswered(self.scope, unanswered_calls(messages))

    def _turn_id(self, reply_id: str) -> str:
        return f"{self._graph.thread_id} {reply_id}"

    def _accept(self, state: dict[str, Any]) -> None:
        self._answers = dict(state["answers"])

    async def _end(self, error: BaseException | None) -> None:
        if self._ended:
            return
        self._ended = True
        if self._opened.done() and (failure := self._opened.result()) is not None:
            # The scope has closed itself, but other middleware may have swallowed the reason.
            if isinstance(failure, Exception) and failure is not error and isinstance(error, Exception | None):
                raise failure
            return
        scope = getattr(self, "scope", None)
        if scope is None or not kit.has_opened(scope):
            return
        # A reader may leave the stream as soon as it has seen the interrupt.
        if scope.approval_ids and (error is None or isinstance(error, GraphBubbleUp | GeneratorExit)):
            kit.pause(scope, _RUNTIME, self._graph.agent_name, {"answers": self._answers}, self._paused_turn)
            error = None
        elif isinstance(error, GraphBubbleUp) or (error is None and self._graph.was_interrupted):
            scope.stopped("handed over" if isinstance(error, ParentCommand) else "interrupted", "completed")
            error = None
        await scope.close(error)


async def withdraw_dropped(governance: Governance, graph: Graph) -> None:
    """New input makes the graph drop its interrupts, whatever the chat now says about their calls."""
    if governance.options.on_approval == "pause" and graph.has_checkpointer:
        await kit.withdraw_abandoned(governance, run_ids=_paused_runs(await graph.dropped_interrupts()))


def _paused_runs(interrupts: list[Any]) -> list[str]:
    return [value["run_id"] for value in interrupts if isinstance(value, dict) and value.get("type") == _KIND]
