"""One invocation of a graph as one governed run. Its first governed call opens it, and the graph's end closes it."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphBubbleUp

from ...governance import Governance
from .. import kit
from ..kit import Paused, settled
from ..langgraph.graph_run import joined_run
from ..langgraph.invocation import Invocation, paused_runs
from ..langgraph.messages import CHAT, abandoned_replies, unanswered_calls
from ._compat import Graph

_joining = threading.Lock()


async def join(governance: Governance, messages: Sequence[BaseMessage], model: str | None) -> Invocation:
    """The open run of the current node's graph. After a resume, parallel tools all arrive here at once."""
    if (governed := joined_run(governance)) is not None:
        return governed
    graph = Graph()
    with _joining:
        known: dict[Governance, _AgentRun] = vars(graph.loop).setdefault("openbox_invocations", {})
        if is_first := governance not in known:
            known[governance] = _AgentRun(governance, graph)
    await known[governance].enter(messages, model, is_first=is_first)
    return known[governance]


class _AgentRun(Invocation):
    def __init__(self, governance: Governance, graph: Graph) -> None:
        super().__init__(governance, "langchain", graph.agent_name)
        self._graph = graph
        self._opened: Future[BaseException | None] = Future()
        self._ended = False
        graph.at_end(self._end)

    async def enter(self, messages: Sequence[BaseMessage], model: str | None, *, is_first: bool) -> None:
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

    def interrupt(self, key: str, tool: str, paused: Paused, state: Any) -> None:
        reply_id = next((each.id for each in reversed(state["messages"]) if key in CHAT.calls_in(each)), None)
        self._paused_turn = reply_id and self._turn_id(reply_id)
        super().interrupt(key, tool, paused, state)

    async def _open(self, messages: Sequence[BaseMessage], model: str | None) -> None:
        governance, graph = self.governance, self._graph
        if paused := paused_runs(graph.open_interrupts()):
            await self.resume(paused[0])
            return
        self.require_checkpointer(graph.has_checkpointer, "create_agent")
        await kit.withdraw_abandoned(governance, list(map(self._turn_id, abandoned_replies(messages))))
        self.scope = CHAT.run_scope(governance, messages, model=model, agent_name=graph.agent_name, can_pause=True)
        await self.scope.open()
        CHAT.note_unanswered(self.scope, unanswered_calls(messages))

    def _turn_id(self, reply_id: str) -> str:
        return f"{self._graph.thread_id} {reply_id}"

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
        waits = error is None or isinstance(error, GraphBubbleUp | GeneratorExit)
        await self.close(error, waits=waits, was_interrupted=self._graph.was_interrupted)


async def withdraw_dropped(governance: Governance, graph: Graph) -> None:
    """New input makes the graph drop its interrupts, whatever the chat now says about their calls."""
    if governance.options.on_approval == "pause" and graph.has_checkpointer:
        await kit.withdraw_abandoned(governance, run_ids=paused_runs(await graph.dropped_interrupts()))
