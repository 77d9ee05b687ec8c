"""Native tool calls, gated after the runtime has checked their arguments."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

from openai4s.tools import registry

from .run import Run


class GatedCatalog:
    """Hands out copies of the tools whose `invoke` passes the gate. The runtime turns a refusal into a tool error."""

    def __init__(self, catalog: Any, run: Run) -> None:
        self._find, self._run = registry.get_tool if catalog is None else catalog.get, run

    def get(self, name: str) -> Any:
        if (tool := self._find(name)) is None:
            return None

        def invoke(dispatcher: Any, arguments: dict[str, Any]) -> Any:
            validate = functools.partial(_validate, tool)
            return self._run.call(tool.name, arguments, lambda call: tool.invoke(dispatcher, dict(call.args)), validate)

        gated = copy.copy(tool)
        object.__setattr__(gated, "invoke", invoke)  # tools are frozen
        return gated


def _validate(tool: Any, args: Mapping[str, Any]) -> None:
    if fault := tool.validation_error(dict(args)) or tool.native_precheck(dict(args)):
        raise ValueError(fault)
