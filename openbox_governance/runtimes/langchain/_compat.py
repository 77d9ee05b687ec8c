"""The private parts of LangChain and LangGraph that the adapter needs.

Middleware has no hook that always fires at the end, and no name for one invocation. The graph's loop gives both.
"""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.tracers._streaming import _StreamingCallbackHandler
from langgraph._internal._constants import CONFIG_KEY_CALL, CONFIG_KEY_SCRATCHPAD, INTERRUPT
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels import DeltaChannel
from langgraph.config import get_config
from langgraph.constants import TAG_HIDDEN
from langgraph.prebuilt.tool_node import ToolNode, _get_all_injected_args
from langgraph.pregel._loop import AsyncPregelLoop
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from ..kit import UnsupportedRuntime, block_on

End = Callable[[BaseException | None], Coroutine[Any, Any, None]]
# From a state to what a node is shown of it, and a function that its update goes through.
View = Callable[[Any], Coroutine[Any, Any, tuple[Any, Callable[[Any], Any]]]]


# LangChain's names for the handlers that call the model or the tool, with no middleware in between.
_INNERMOST = ("_execute_model_sync", "_execute_model_async", "execute", "_sync_execute")
_INJECTOR = ToolNode([])


def is_innermost(handler: object) -> bool:
    return getattr(handler, "__name__", None) in _INNERMOST


def is_stream_reader(handler: BaseCallbackHandler) -> bool:
    """Whether this callback passes a model's tokens on to a reader of the graph's stream."""
    return isinstance(handler, _StreamingCallbackHandler)


def parse_arguments(
    request: ToolCallRequest, tool: BaseTool, args: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the tool would get: the model's arguments after its schema, and those that the graph injects."""
    call = _INJECTOR._inject_tool_args({**request.tool_call, "args": dict(args)}, request.runtime, tool)
    parsed: Any = tool._parse_input(call["args"], call["id"])
    injected = {*_get_all_injected_args(tool).all_injected_keys, *tool._injected_args_keys}
    own = {key: value for key, value in parsed.items() if key not in injected}
    return own, {key: value for key, value in parsed.items() if key in injected}


def own_schema(tool: Any) -> Any:
    """The JSON Schema of the model's arguments. The one that is sent to a provider leaves out some defaults."""
    schema = tool.tool_call_schema
    return schema if isinstance(schema, dict) else schema.model_json_schema()


def with_parser(tool: BaseTool, parse: Callable[..., dict[str, Any]]) -> BaseTool:
    """A copy that gets its arguments from `parse`. The work is still done by `tool`, which may keep state."""
    copied = tool.model_copy()
    vars(copied).update(_parse_input=parse, _run=tool._run, _arun=tool._arun)
    return copied


class Graph:
    """The graph invocation that the current node belongs to."""

    def __init__(self) -> None:
        try:
            config = get_config()
            self.loop: Any = config["configurable"][CONFIG_KEY_CALL].keywords["schedule_task"].__self__
            self._scratchpad = config["configurable"][CONFIG_KEY_SCRATCHPAD]
        except (RuntimeError, KeyError, AttributeError) as fault:
            raise UnsupportedRuntime(
                "GovernanceMiddleware cannot find the running graph, so it could not close the run. "
                "Pass it to create_agent(middleware=[...]), on LangGraph 1.3."
            ) from fault
        self._node = config.get("metadata", {}).get("langgraph_node")
        self.thread_id = str(config["configurable"].get("thread_id"))
        self.agent_name: str | None = config.get("metadata", {}).get("lc_agent_name")

    @property
    def has_checkpointer(self) -> bool:
        return self.loop.checkpointer is not None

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

    def replace_messages(self, messages: list[BaseMessage]) -> None:
        """Replace the state's messages by id. They are saved with the node's update, but are no part of it."""
        if messages:
            channel = self.loop.channels["messages"]
            channel.update([messages])
            if isinstance(channel, DeltaChannel):  # it would save only the node's own update
                self.loop._delta_channels_forced_snapshot.add("messages")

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

    def interrupt(self, value: Any) -> None:
        """Always raises. A resume value is not an approval, so each one is skipped."""
        while True:
            interrupt(value)

    @property
    def answers(self) -> int:
        """How many resume values this node holds."""
        return len(self._scratchpad.resume)

    def drop_answers(self, keep: int) -> None:
        """What resumed our interrupt must not answer one that the tool raises itself."""
        del self._scratchpad.resume[keep:]
        self._scratchpad.get_null_resume(True)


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
