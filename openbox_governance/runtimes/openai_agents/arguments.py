"""A call's arguments as the tool will get them."""

import contextlib
import inspect
import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python


class Arguments:
    """`values` is for the gate. For a `function_tool` it is read after coercion and defaults."""

    def __init__(self, text: str | None, invoker: Any = None) -> None:
        self.text, self._invoker = text or "", invoker
        self.prepared: Any = None
        try:
            parsed = json.loads(text or "{}")
        except ValueError:
            parsed = None
        self.values: dict[str, Any] = parsed if isinstance(parsed, dict) else {"input": text}
        # The runtime finds the same fault, and tells the model in its own way.
        with contextlib.suppress(Exception):
            self._prepare()

    def after(self, admitted: Mapping[str, Any]) -> "Arguments":
        """What to run, once the gate may have masked or edited the values."""
        return self if admitted is self.values else Arguments(json.dumps(dict(admitted)), self._invoker)

    def validate(self, edited: Mapping[str, Any]) -> None:
        arguments = self.after(edited)
        arguments._prepare()
        if arguments.values != edited:
            raise ValueError("the tool would convert or add a value; give every argument, in its own type")

    def _prepare(self) -> None:
        prepare = getattr(self._invoker, "prepare_arguments", None)
        if prepare is None or (prepared := prepare(self.text, "")) is None:
            return
        schema = inspect.getclosurevars(prepared.owner).nonlocals["schema"]
        context = [None] if schema.takes_context else []
        bound = schema.signature.bind_partial(*context, *prepared.args, **prepared.kwargs).arguments
        self.values = to_jsonable_python(dict(list(bound.items())[len(context) :]), fallback=repr)
        self.prepared = prepared
