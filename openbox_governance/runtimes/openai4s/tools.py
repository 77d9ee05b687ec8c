"""The three ways in which an agent acts: code cells, native tool calls, and the host calls of a running cell."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from openai4s.agent import ExecutionOutcome
from openai4s.agent.actions import CodeCell
from openai4s.sdk.host import decode_args
from openai4s.tools import registry
from openai4s.tools.registry import get_tool_by_host_method

from .. import kit
from ..kit import Blocked, Refusal, ToolCall, ToolFailed
from .run import Run

CELL = "code_cell"
_CELL_RAISED = "[system] The cell stopped at the first exception."


class GatedExecutor:
    """Gates each code cell as a tool call."""

    def __init__(self, executor: Any, run: Run) -> None:
        self._executor, self._run = executor, run
        self.bind_progress_circuit = executor.bind_progress_circuit

    def execute(self, action: Any, reply: Any, state: Any) -> Any:
        if self._run.interrupted:
            return ExecutionOutcome(stop_reason="cancelled")
        execute = self._cell if isinstance(action, CodeCell) else self._executor.execute
        outcome = execute(action, reply, state)
        # The runtime turns every error into a result, also a refusal that must end the run.
        kit.raise_if_refused(self._run.scope)
        return outcome

    def _cell(self, cell: Any, reply: Any, state: Any) -> Any:
        try:
            args = {"language": cell.language, "code": cell.code}
            with self._run.governance.activity(CELL, args, validate=_validate_cell, schema=_CELL_SCHEMA) as call:
                outcome = self._executor.execute(CodeCell(**call.args), reply, state)
                call.result = outcome.observation
                if _CELL_RAISED in outcome.observation:
                    call.failure = ToolFailed("the cell raised an error")
        except Refusal as refusal:
            return _observing(ExecutionOutcome(), f"[Observation]\n{kit.tell_model(refusal)}")
        return outcome if call.result is outcome.observation else _observing(outcome, str(call.result))


def _observing(outcome: Any, text: str) -> Any:
    return replace(outcome, history_messages=({"role": "user", "content": text},), observation=text)


_CELL_SCHEMA = {
    "properties": {"language": {"enum": ["python", "r"]}, "code": {"type": "string"}},
    "required": ["language", "code"],
    "additionalProperties": False,
}


def _validate_cell(args: Mapping[str, Any]) -> None:
    if (
        set(args) != {"language", "code"}
        or args["language"] not in ("python", "r")
        or not isinstance(args["code"], str)
    ):
        raise ValueError('a cell takes `code` as text, and `language` as "python" or "r"')


class GatedCatalog:
    """Hands out copies of the tools whose `invoke` passes the gate. The runtime turns a refusal into a tool error."""

    def __init__(self, catalog: Any, run: Run) -> None:
        self._find, self._run = registry.get_tool if catalog is None else catalog.get, run

    def get(self, name: str) -> Any:
        if (tool := self._find(name)) is None:
            return None

        def invoke(dispatcher: Any, arguments: dict[str, Any]) -> Any:
            validate = functools.partial(_validate, tool)
            return self._run.call(
                tool.name, arguments, lambda call: tool.invoke(dispatcher, dict(call.args)), validate, tool.input_schema
            )

        gated = copy.copy(tool)
        object.__setattr__(gated, "invoke", invoke)  # tools are frozen
        return gated


def _validate(tool: Any, args: Mapping[str, Any]) -> None:
    if fault := tool.validation_error(dict(args)) or tool.native_precheck(dict(args)):
        raise ValueError(fault)


# The worker's own bookkeeping around a shell command or a file. None of it is an action.
_BOOKKEEPING = frozenset(
    ("consume_bash_authorization", "record_bash_result", "egress_check", "prov_resolve_path", "prov_record")
)


class GatedHost:
    """Gates the `host.*` calls that come back from a running cell."""

    def __init__(self, dispatcher: Any, run: Run) -> None:
        self._dispatcher, self._run = dispatcher, run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dispatcher, name)

    def __call__(self, method: str, args: list[Any]) -> Any:
        if method in _BOOKKEEPING:
            return self._dispatcher(method, args)
        args = decode_args(args)
        if method == "authorize_bash":
            return self._authorize_bash(args[0])
        named = len(args) == 1 and isinstance(args[0], dict)

        def body(call: ToolCall) -> Any:
            return self._dispatcher(method, [dict(call.args)] if named else list(call.args["args"]))

        def validate(edit: Mapping[str, Any]) -> None:
            if not named and not isinstance(edit.get("args"), list):
                raise ValueError("`args` must be a list")

        return self._run.call(self._name_of(method), args[0] if named else {"args": args}, body, validate)

    def _name_of(self, method: str) -> str:
        """A tool's own name where there is one, so that one rule covers both ways to call it."""
        tool = get_tool_by_host_method(method)
        if tool is None and method.startswith("dynamic:"):
            tool = self._dispatcher.tool_catalog().get_by_host_method(method)
        return method if tool is None else str(tool.name)

    def _authorize_bash(self, binding: dict[str, Any]) -> Any:
        """The worker runs its own copy of the command, so it runs as written or not at all."""
        asked = {"command": binding["command"], "cwd": binding["cwd"]}
        granted: list[Any] = []

        def body(call: ToolCall) -> Any:
            if call.args != asked:
                raise Blocked("bash", "OpenAI4S cannot run an edited or masked command; allow it or block it")
            granted.append(self._dispatcher("authorize_bash", [binding]))
            # The grant holds a token, which stays out of the record.
            return granted[0] if set(granted[0]) == {"error"} else "authorized"

        self._run.call("bash", dict(asked), body, lambda _: None)
        return granted[0]
