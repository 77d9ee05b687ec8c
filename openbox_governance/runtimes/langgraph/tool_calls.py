"""The gates around a `ToolNode`'s calls, and around a tool that a node calls itself.

LangGraph resumes a node from its top. So the calls that finish beside an interrupted one have their results saved
with the checkpoint, and get them back in the place of a second run.
"""

import json
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.types import Command

from .. import kit
from ..kit import Binding, Patches, block_on
from . import _compat
from ._compat import Node
from .graph_run import GraphRun, in_governed_graph
from .invocation import paused_runs
from .model import without_readers
from .tools import ToolStep, call_key, is_gated


def install(patches: Patches) -> None:
    gates: dict[Any, Any] = {
        (ToolNode, "invoke"): _run_node,
        (ToolNode, "ainvoke"): _arun_node,
        (ToolNode, _compat.RUN_ONE): _run_one,
        (ToolNode, _compat.ARUN_ONE): _arun_one,
        (ToolNode, _compat.EXECUTE): _execute,
        (ToolNode, _compat.AEXECUTE): _aexecute,
        (BaseTool, "run"): _run_tool,
        (BaseTool, "arun"): _arun_tool,
        _compat.WRITE: _write,
        _compat.AWRITE: _write,
    }
    for (owner, name), gate in gates.items():
        patches.wrap(owner, name, in_governed_graph(gate))


class _Batch:
    """The calls of one `ToolNode` invocation."""

    def __init__(self, run: GraphRun, node: Node, calls: Sequence[Any]) -> None:
        self._run, self._node, self._calls = run, node, calls
        ids = [call["id"] for call in calls]
        # A provider may give several calls one id, in one reply or in parallel branches.
        self._repeats = {id(call): ids[:index].count(call["id"]) for index, call in enumerate(calls)}
        self._saved: dict[str, Any] = {}
        self._interrupts: list[Any] = []

    async def load(self, *, is_async: bool) -> None:
        self._saved = await self._node.saved_results(is_async=is_async)
        # Before any call starts, or a sibling's own interrupt could take the value that resumed ours.
        for call in self._calls:
            self._run.resume_call(self._key(call))

    def bound(self, call: Any) -> Binding[str | None]:
        """A subgraph without a checkpointer would start afresh, so its calls have no key to pause under."""
        return Binding(call_key, self._key(call) if self._node.has_checkpointer else "")

    def result_of(self, call: Any) -> Any:
        return self._saved.get(self._name(call))

    def keep(self, call: Any, result: Any) -> Any:
        self._run.raise_if_call_paused(self._key(call))
        self._node.results[self._name(call)] = result
        return result

    def hold(self, call: Any, interrupt: GraphInterrupt) -> ToolMessage:
        """Let the other calls finish first. `finish` raises, so the message is never seen."""
        self._interrupts += interrupt.args[0]
        return ToolMessage("", tool_call_id=call["id"] or "")

    def finish(self) -> None:
        if refusal := kit.overriding_refusal(self._run.scope, None):
            raise refusal  # `handle_tool_errors` has turned it into a result
        if self._interrupts:
            self._node.save_results()
            # One resume value cannot answer both kinds, so a tool's own question waits for the approvals.
            ours = [each for each in self._interrupts if paused_runs([each.value])]
            raise GraphInterrupt(ours or self._interrupts[:1])

    def _key(self, call: Any) -> str:
        return json.dumps([self._node.place, call["id"], self._repeats.get(id(call), 0)])

    def _name(self, call: Any) -> str:
        about = [self._key(call), call["name"], call["args"]]
        return json.dumps(about, sort_keys=True, default=repr)


_batch: ContextVar[_Batch] = ContextVar("openbox_tool_batch")


def _run_node(invoke: Any, run: GraphRun, node: ToolNode, /, input: Any, config: Any = None, **kwargs: Any) -> Any:
    with Binding(var_child_runnable_config, ensure_config(config)):
        batch = _Batch(run, Node(), _compat.calls_in(node, input))
        block_on(batch.load(is_async=False))
        with Binding(_batch, batch):
            output = invoke(node, input, config, **kwargs)
    batch.finish()
    return output


async def _arun_node(
    invoke: Any, run: GraphRun, node: ToolNode, /, input: Any, config: Any = None, **kwargs: Any
) -> Any:
    with Binding(var_child_runnable_config, ensure_config(config)):
        batch = _Batch(run, Node(), _compat.calls_in(node, input))
        await batch.load(is_async=True)
        with Binding(_batch, batch):
            output = await invoke(node, input, config, **kwargs)
    batch.finish()
    return output


def _write(write: Any, run: GraphRun, writer: object, /, input: Any, config: Any = None, **kwargs: Any) -> Any:
    """A node that has caught a pause, as `with_fallbacks` does, must still stop."""
    # A subgraph's handoff has left its other branches behind, and would run again if they were resumed.
    if not (isinstance(input, Command) and input.graph not in (None, Command.PARENT)):
        run.raise_if_task_paused(_compat.task_of(ensure_config(config)))
    return write(writer, input, config, **kwargs)


def _run_one(run_one: Any, run: GraphRun, node: ToolNode, call: Any, *rest: Any) -> Any:
    batch = _batch.get()
    try:
        with batch.bound(call):
            return batch.result_of(call) or batch.keep(call, run_one(node, call, *rest))
    except GraphInterrupt as interrupt:
        return batch.hold(call, interrupt)


async def _arun_one(run_one: Any, run: GraphRun, node: ToolNode, call: Any, *rest: Any) -> Any:
    batch = _batch.get()
    try:
        with batch.bound(call):
            return batch.result_of(call) or batch.keep(call, await run_one(node, call, *rest))
    except GraphInterrupt as interrupt:
        return batch.hold(call, interrupt)


def _execute(execute: Any, run: GraphRun, node: ToolNode, request: ToolCallRequest, kind: str, config: Any) -> Any:
    """It is inside the node's own `wrap_tool_call`, so it judges what really runs."""
    if is_gated(request.tool, run.governance):
        return execute(node, request, kind, config)
    step = ToolStep(run, request, node)
    with step.translating(), step.call, step.running() as judged:
        step.record(execute(node, judged, kind, _config_for(step, config)))
    return step.outcome()


async def _aexecute(
    execute: Any, run: GraphRun, node: ToolNode, request: ToolCallRequest, kind: str, config: Any
) -> Any:
    if is_gated(request.tool, run.governance):
        return await execute(node, request, kind, config)
    step = ToolStep(run, request, node)
    with step.translating():
        async with step.call:
            with step.running() as judged:
                step.record(await execute(node, judged, kind, _config_for(step, config)))
    return step.outcome()


def _run_tool(call: Any, run: GraphRun, tool: BaseTool, /, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    if is_gated(tool):
        return call(tool, tool_input, *args, **kwargs)
    step = _direct_step(run, tool, tool_input, kwargs)
    with step.translating(), step.call, step.running() as judged:
        step.record(call(judged.tool, judged.tool_call["args"], *args, **_config_for(step, kwargs)))
    return step.outcome()


async def _arun_tool(call: Any, run: GraphRun, tool: BaseTool, /, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    if is_gated(tool):
        return await call(tool, tool_input, *args, **kwargs)
    step = _direct_step(run, tool, tool_input, kwargs)
    with step.translating():
        async with step.call:
            with step.running() as judged:
                step.record(await call(judged.tool, judged.tool_call["args"], *args, **_config_for(step, kwargs)))
    return step.outcome()


def _direct_step(run: GraphRun, tool: BaseTool, given: Any, settings: dict[str, Any]) -> ToolStep:
    """A call that a node makes itself cannot pause, since resuming would repeat whatever the node did before it."""
    args = dict(zip(tool.args, [given], strict=False)) if isinstance(given, str) else given
    call: Any = {"name": tool.name, "args": args, "id": settings.get("tool_call_id"), "type": "tool_call"}
    with Binding(call_key, ""):
        return ToolStep(run, ToolCallRequest(call, tool, None, None), None)  # type: ignore[arg-type]


def _config_for(step: ToolStep, config: Any) -> Any:
    """Readers of the graph's stream would get a screened result before its verdict."""
    return config | {"callbacks": without_readers(config.get("callbacks"))} if kit.is_screened(step.call) else config
