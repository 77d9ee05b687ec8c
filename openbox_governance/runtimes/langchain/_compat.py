"""The private parts of LangChain and LangGraph that the adapter needs.

Middleware has no hook that always fires at the end, and no name for one invocation. The graph's loop gives both.
"""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import INTERRUPT
from langgraph._internal._runnable import RunnableCallable
from langgraph.config import get_config
from langgraph.constants import TAG_HIDDEN
from langgraph.pregel._loop import AsyncPregelLoop
from langgraph.runtime import get_runtime

from ..kit import block_on
from ..langgraph._compat import Node

End = Callable[[BaseException | None], Coroutine[Any, Any, None]]
# From a state to what a node is shown of it, and a function that its update goes through.
View = Callable[[Any], Coroutine[Any, Any, tuple[Any, Callable[[Any], Any]]]]


# LangChain's names for the handlers that call the model or the tool, with no middleware in between.
_INNERMOST = ("_execute_model_sync", "_execute_model_async", "execute", "_sync_execute")


def is_innermost(handler: object) -> bool:
    return getattr(handler, "__name__", None) in _INNERMOST


class Graph(Node):
    """The invocation of an agent's graph that the current node belongs to."""

    def __init__(self) -> None:
        super().__init__()
        config = get_config()
        self._node = config.get("metadata", {}).get("langgraph_node")
        self.thread_id = str(config["configurable"].get("thread_id"))
        self.agent_name: str | None = config.get("metadata", {}).get("lc_agent_name")

    @property
    def was_interrupted(self) -> bool:
        return bool(self.loop.status != "done")

    @property
    def runtime(self) -> Any:
        return get_runtime()

    def before_model_hooks(self) -> dict[str, object]:
        """The middleware behind each `before_model` node, by the node's name and in the order that they run."""
        hooks = {name: node.bound for name, node in self.loop.nodes.items() if name.endswith(".before_model")}
        return {name: getattr(hook.func, "__self__", None) for name, hook in hooks.items()}

    def later_hooks(self) -> list[object]:
        """The middleware whose `before_model` runs after the current one."""
        hooks = self.before_model_hooks()
        return list(hooks.values())[list(hooks).index(str(self._node)) + 1 :]

    def wrap_node(self, name: str, view: View) -> None:
        """For this invocation only, pass the node's input and its update through `view`."""
        node = self.loop.nodes[name]

        def run(state: Any, config: RunnableConfig) -> Any:
            shown, restore = block_on(view(state))
            return restore(node.bound.invoke(shown, config))

        async def arun(state: Any, config: RunnableConfig) -> Any:
            shown, restore = await view(state)
            return restore(await node.bound.ainvoke(shown, config))

        # A new dict, because the old one is the compiled graph's.
        self.loop.nodes = {**self.loop.nodes, name: node.copy({"bound": RunnableCallable(run, arun, trace=False)})}

    def only_model(self) -> Any:
        """The agent's model. None if other middleware wraps model calls, since that could choose another."""
        found = inspect.getclosurevars(self.loop.nodes["model"].bound.func).nonlocals
        is_alone = getattr(found.get("wrap_model_call_handler"), "__name__", None) == "normalized_single"
        return found.get("model") if is_alone else None

    def hide_current_node(self) -> None:
        """Keep this node out of the `updates` stream and of `recursion_limit`, since the user did not build it."""
        self.loop.stop += 1
        for task in self.loop.tasks.values():
            if task.name == self._node:
                task.config["tags"] = [*task.config.get("tags", ()), TAG_HIDDEN]

    def at_end(self, end: End) -> None:
        """Call `end` when the invocation is over, however it ends. What it raises reaches the caller."""
        is_async = isinstance(self.loop, AsyncPregelLoop)
        # A new list, because the old one may be the caller's.
        self.loop.manager.handlers = [*self.loop.manager.handlers, _AsyncEnd(end) if is_async else _End(end)]

        def on_exit(kind: object, error: BaseException | None, traceback: object) -> None:
            # The graph joins its threads before it reports Ctrl-C, and one of them may be waiting for a person.
            if isinstance(error, KeyboardInterrupt):
                block_on(end(error))

        if not is_async:
            self.loop.stack.push(on_exit)

    def open_interrupts(self) -> list[Any]:
        """The values of the interrupts that this invocation resumes."""
        unfinished = {task.id for task in self.loop.tasks.values() if not task.writes}
        return [
            each.value
            for task_id, channel, raised in list(self.loop.checkpoint_pending_writes)
            if channel == INTERRUPT and task_id in unfinished
            for each in raised
        ]

    async def dropped_interrupts(self) -> list[Any]:
        """The values of the interrupts that were open when this invocation's input came. Ask before hiding a node."""
        loop = self.loop
        thread = {key: loop.checkpoint_config["configurable"].get(key, "") for key in ("thread_id", "checkpoint_ns")}
        # The loop has set `stop` from the step of the checkpoint that it started from.
        for step in range(loop.stop - loop.config["recursion_limit"] - 2, -1, -1):
            query = {"config": {"configurable": thread}, "filter": {"step": step}, "limit": 1}
            try:
                if isinstance(loop, AsyncPregelLoop):
                    found = [each async for each in self.loop.checkpointer.alist(**query)]
                else:
                    found = list(loop.checkpointer.list(**query))
            except NotImplementedError:
                break
            writes = found[0].pending_writes or () if found else ()
            values = [each.value for _, channel, raised in writes if channel == INTERRUPT for each in raised]
            # `update_state` adds a checkpoint behind the interrupted one.
            if values or not found or found[0].metadata.get("source") != "update":
                return values
        return []


class _End(BaseCallbackHandler):
    raise_error = run_inline = True

    def __init__(self, end: End) -> None:
        self._end = end

    def on_chain_end(self, outputs: Any, **_: Any) -> None:
        block_on(self._end(None))

    def on_chain_error(self, error: BaseException, **_: Any) -> None:
        block_on(self._end(error))


class _AsyncEnd(AsyncCallbackHandler):
    raise_error = run_inline = True

    def __init__(self, end: End) -> None:
        self._end = end

    async def on_chain_end(self, outputs: Any, **_: Any) -> None:
        await self._end(None)

    async def on_chain_error(self, error: BaseException, **_: Any) -> None:
        await self._end(error)
