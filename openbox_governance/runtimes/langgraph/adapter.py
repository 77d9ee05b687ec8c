"""`govern`: a copy of a graph, each invocation of which is one run.

A node can reach any model or tool, so the gates are patches on LangChain's base classes. They find the run from the
calling code, and do nothing outside a governed graph.
"""

import contextlib
import copy
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeVar

from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from openbox_core.errors import OpenBoxConfigError

from ...governance import Governance
from .. import kit
from ..kit import Patches, block_on
from . import _compat, chat_models, tool_calls, unsupported
from .graph_run import GraphRun, in_governed_graph, joined_run
from .streams import steps

G = TypeVar("G", bound=Pregel[Any, Any, Any, Any])

_patches: list[Patches] = []
_patching = threading.Lock()


def govern(graph: G, governance: Governance) -> G:
    """A copy of the compiled graph that governs the tools and the chat models that its nodes and subgraphs call."""
    if not isinstance(graph, Pregel):
        raise TypeError(f"govern needs a compiled graph, not {type(graph).__name__}. Call .compile() on a StateGraph.")
    if not isinstance(governance, Governance):
        raise TypeError(f"govern needs a Governance, not {type(governance).__name__}")
    if isinstance(graph, _Governed):
        if graph.governance is not governance:
            raise OpenBoxConfigError("This graph already has another Governance. Govern the original graph instead.")
        return graph
    _install_gates()
    kit.warn_of_unknown_tools(governance, _tool_names(graph) or None)
    governed = copy.copy(graph)
    # On the class, because `with_config` and `copy` rebuild a graph from its class and its own fields.
    governed.__class__ = type(type(graph).__name__, (_Governed, type(graph)), {"governance": governance})
    return governed


class _Governed(Pregel[Any, Any, Any, Any]):
    """Every way to run a graph ends in `stream` or `astream`."""

    governance: Governance

    def stream(self, input: Any, config: Any = None, **settings: Any) -> Iterator[Any]:
        items = super().stream(input, config, **settings)
        if joined_run(self.governance):
            yield from items
            return
        run = GraphRun(self.governance, self, config, is_async=False)
        block_on(run.begin(input))
        try:
            yield from steps(items, run.scope.bound)
        except BaseException as error:
            block_on(run.end(error))
            raise
        block_on(run.end(None))

    async def astream(self, input: Any, config: Any = None, **settings: Any) -> AsyncIterator[Any]:
        items = super().astream(input, config, **settings)
        run = None if joined_run(self.governance) else GraphRun(self.governance, self, config, is_async=True)
        if run:
            await run.begin(input)
        bound = kit.bound_steps(lambda: items, run.scope.bound if run else contextlib.nullcontext)
        try:
            async with contextlib.aclosing(bound):
                async for item in bound:
                    yield item
        except BaseException as error:
            if run:
                await run.end(error)
            raise
        if run:
            await run.end(None)


def _install_gates() -> None:
    with _patching:
        if not _patches:
            patches = Patches()
            for part in (chat_models, tool_calls, unsupported):
                part.install(patches)
            for pool in _compat.THREAD_POOLS:
                patches.wrap(pool, "__exit__", in_governed_graph(_end_before_joining))
            _patches.append(patches)


def _end_before_joining(join: Any, run: GraphRun, pool: object, kind: object, error: Any, traceback: object) -> Any:
    """A graph joins its threads before it reports Ctrl-C, and one of them may be waiting for a person."""
    if isinstance(error, KeyboardInterrupt):
        block_on(run.scope.close(error))
    return join(pool, kind, error, traceback)


def _tool_names(graph: Pregel[Any, Any, Any, Any]) -> list[str]:
    graphs = [graph, *(each for _, each in graph.get_subgraphs(recurse=True) if isinstance(each, Pregel))]
    nodes = [node.bound for each in graphs for node in each.nodes.values()]
    return [name for node in nodes if isinstance(node, ToolNode) for name in node.tools_by_name]
