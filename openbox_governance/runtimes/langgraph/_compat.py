"""The private parts of LangGraph and of LangChain's core that the adapter needs."""

import operator
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import BaseTool
from langchain_core.tracers._streaming import _StreamingCallbackHandler
from langgraph._internal._config import ensure_config, patch_configurable
from langgraph._internal._constants import CONFIG_KEY_CALL, CONFIG_KEY_RESUMING, CONFIG_KEY_SCRATCHPAD
from langgraph.channels import DeltaChannel
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode, _get_all_injected_args
from langgraph.pregel._loop import SyncPregelLoop
from langgraph.pregel._write import ChannelWrite
from langgraph.types import interrupt

from ..kit import UnsupportedRuntime

# A `ToolNode`'s steps for one call: outside its `wrap_tool_call`, and inside it.
RUN_ONE, ARUN_ONE = "_run_one", "_arun_one"
EXECUTE, AEXECUTE = "_execute_tool_sync", "_execute_tool_async"
# They reach the provider without `generate` or `stream`.
EVENT_STREAMS = ("_chat_model_stream_v3", "_achat_model_stream_v3")
# Each joins its threads as it exits.
THREAD_POOLS = (SyncPregelLoop, ContextThreadPoolExecutor)
# The step after a node's own code, which writes what it returned to the state.
WRITE, AWRITE = (ChannelWrite, "invoke"), (ChannelWrite, "ainvoke")

_RESULTS = "openbox_tool_results"
# Calls in one node, and nodes in one step, may run in several threads.
_lock = threading.Lock()


def thread_of(graph: Any, config: Any) -> Any:
    """The config that reads this invocation's saved state. None without a checkpointer, or a thread to save to."""
    config = ensure_config(graph.config, config)
    return config if graph._resolve_checkpointer(config) and "thread_id" in config["configurable"] else None


def at_checkpoint(thread: Any, checkpoint: Any) -> Any:
    """The same thread at the checkpoint that another config names, or at its latest for None."""
    return patch_configurable(thread, {"checkpoint_id": checkpoint and checkpoint["configurable"]["checkpoint_id"]})


def is_resumed_by_parent(config: Any) -> bool:
    """A subgraph that is resumed is given its first input again."""
    return bool(ensure_config(config)["configurable"].get(CONFIG_KEY_RESUMING))


def task_of(config: Any) -> str:
    """The running node's task. It begins with the tasks of the nodes that it is inside."""
    return f"{config['configurable'].get('checkpoint_ns', '')}|"


def messages_of(model: BaseChatModel, given: Any) -> list[BaseMessage]:
    return model._convert_input(given).to_messages()


def combined(model: BaseChatModel, results: list[LLMResult]) -> LLMResult:
    """The result of one `generate` for several chats."""
    if len(results) == 1:
        return results[0]
    output = model._combine_llm_outputs([each.llm_output for each in results])
    runs = [run for each in results for run in each.run or ()]
    return LLMResult(generations=[each.generations[0] for each in results], llm_output=output, run=runs)


def calls_in(node: ToolNode, given: Any) -> Sequence[Any]:
    return node._parse_input(given)[0]


def is_stream_reader(handler: BaseCallbackHandler) -> bool:
    """Whether this callback passes a model's tokens on to a reader of the graph's stream."""
    return isinstance(handler, _StreamingCallbackHandler)


def parse_arguments(
    node: ToolNode | None, request: ToolCallRequest, tool: BaseTool, args: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the tool would get: the model's arguments after its schema, and those that the graph injects."""
    call: Any = {**request.tool_call, "args": dict(args)}
    if node is not None:
        call = node._inject_tool_args(call, request.runtime, tool)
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


class Node:
    """The node that is running, and the invocation of the graph that it belongs to."""

    def __init__(self) -> None:
        try:
            config = get_config()
            self.loop: Any = config["configurable"][CONFIG_KEY_CALL].keywords["schedule_task"].__self__
            self._scratchpad = config["configurable"][CONFIG_KEY_SCRATCHPAD]
        except (RuntimeError, KeyError, AttributeError) as fault:
            raise UnsupportedRuntime(
                "The running graph cannot be found, so this call cannot be governed. Use LangGraph 1.3, and pass "
                "GovernanceMiddleware to create_agent(middleware=[...]) or the node's config to a ToolNode."
            ) from fault
        self.task = task_of(config)
        # Unlike the task's id, this outlasts `update_state`.
        self.place = [self.task[:-1].rpartition("|")[0], config.get("metadata", {}).get("langgraph_path")]

    @property
    def has_checkpointer(self) -> bool:
        return self.loop.checkpointer is not None

    @property
    def results(self) -> dict[str, Any]:
        """The results of the tool calls that this node has finished."""
        results: dict[str, dict[str, Any]] = vars(self.loop).setdefault(_RESULTS, {})
        return results.setdefault(self.task, {})

    def save_results(self) -> None:
        """Save them with the checkpoint, as the write of a task that the graph does not know and so leaves alone."""
        if self.results:
            with _lock:
                self.loop.put_writes(str(uuid.uuid4()), [(_RESULTS, dict(self.results))])

    async def saved_results(self, *, is_async: bool) -> dict[str, Any]:
        loop = self.loop
        writes, about, parent = (
            list(loop.checkpoint_pending_writes),
            loop.checkpoint_metadata,
            loop.prev_checkpoint_config,
        )
        # `update_state` adds a checkpoint behind the interrupted one.
        while parent and about.get("source") == "update":
            saved = await loop.checkpointer.aget_tuple(parent) if is_async else loop.checkpointer.get_tuple(parent)
            if saved is None:
                break
            writes, about, parent = [*(saved.pending_writes or ()), *writes], saved.metadata, saved.parent_config
        return {name: result for _, channel, found in writes if channel == _RESULTS for name, result in found.items()}

    def replace_in_state(self, changed: Sequence[tuple[BaseMessage, BaseMessage]]) -> None:
        """Swap each message that the state holds as it is. That is saved with the next update of its list."""

        def swapped(item: object) -> object:
            is_message = isinstance(item, BaseMessage)
            return next((new for old, new in changed if is_message and old == item), item)

        with _lock:
            for name, channel in self.loop.channels.items():
                held = getattr(channel, "value", None)
                if isinstance(held, list) and not all(map(operator.is_, new := list(map(swapped, held)), held)):
                    channel.value = new
                    if isinstance(channel, DeltaChannel):  # it would save only the node's own update
                        self.loop._delta_channels_forced_snapshot.add(name)

    def interrupt(self, value: Any) -> None:
        """Always raises. A resume value is not an approval, so each one is skipped."""
        with _lock:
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
