"""The arguments that a tool will really get.

A tool coerces its input, fills in defaults and runs validators after the last middleware. So that is done once,
before the gate, and the tool is then held to the outcome.
"""

import copy
from collections.abc import Mapping
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langgraph.prebuilt.tool_node import ToolNode, _get_all_injected_args

from ...protocol.values import to_json

_INJECTOR = ToolNode([])


class Arguments:
    def __init__(self, request: ToolCallRequest) -> None:
        self._request = request
        # The graph's state, store and runtime: the model cannot set them, and the policy does not see them.
        self._injected: dict[str, Any] = {}
        self._fault: Exception | None = None
        self.given: Mapping[str, Any] = copy.deepcopy(request.tool_call["args"])
        try:
            self.given = self._parsed(self.given)
        except Exception as fault:
            self._fault = fault

    def validate(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        """Edited or masked arguments in the tool's own types. Raises unless the tool takes them as they are."""
        parsed = self._parsed(args)
        wanted, found = to_json(args), to_json(parsed)
        if changed := sorted(k for k in wanted | found if k not in wanted or k not in found or wanted[k] != found[k]):
            raise ValueError(f"its schema would add, drop or change {', '.join(changed)}")
        return parsed

    def request_with(self, args: Mapping[str, Any]) -> ToolCallRequest:
        request, fault = self._request, self._fault
        if args is not self.given:
            request = request.override(tool_call={**request.tool_call, "args": dict(args)})
            args, fault = self.validate(args), None
        if (tool := request.tool) is None:
            return request

        def parse(*_: object) -> dict[str, Any]:
            if fault is not None:
                raise fault
            return {**args, **self._injected}

        # The copy is this call's alone. The work is still done by the caller's tool, which may keep state.
        pinned = tool.model_copy()
        vars(pinned).update(_parse_input=parse, _run=tool._run, _arun=tool._arun)
        return request.override(tool=pinned)

    def _parsed(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        request, tool = self._request, self._request.tool
        if tool is None:
            return args
        call = _INJECTOR._inject_tool_args({**request.tool_call, "args": dict(args)}, request.runtime, tool)
        parsed: Any = tool._parse_input(call["args"], call["id"])
        hidden = {*_get_all_injected_args(tool).all_injected_keys, *tool._injected_args_keys}
        self._injected = {key: value for key, value in parsed.items() if key in hidden}
        return {key: value for key, value in parsed.items() if key not in hidden}
