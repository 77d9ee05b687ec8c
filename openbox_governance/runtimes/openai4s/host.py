"""The `host.*` calls that come back from a running cell."""

from collections.abc import Mapping
from typing import Any

from openai4s.sdk.host import decode_args
from openai4s.tools.registry import get_tool_by_host_method

from ...errors import Blocked
from ...run.tool_call import ToolCall
from .run import Run

# The worker's own bookkeeping around a shell command or a file. None of it is an action.
_BOOKKEEPING = frozenset(
    ("consume_bash_authorization", "record_bash_result", "egress_check", "prov_resolve_path", "prov_record")
)


class GatedHost:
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
