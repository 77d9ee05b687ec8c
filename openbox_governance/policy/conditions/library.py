"""The border with the CEL library: loading it, and handing it values."""

import logging
import math
import sys
import threading
from collections.abc import Callable, Mapping
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

from ..wording import vouching
from .operators import IMPLEMENTATIONS, OperandError

# The library converts values on the native stack, where an overflow ends the process.
_MAX_DEPTH = 64
_EXTENSION = "cel.cel"
_loading = threading.Lock()


@cache
def library() -> Any:
    """The native module alone. Its package also imports a command line, which takes up to a second."""
    with _loading:
        # The library logs each error of a function of ours, which the decision already reports.
        logging.getLogger("cel").addFilter(lambda record: OperandError.__name__ not in record.getMessage())
        if _EXTENSION not in sys.modules:
            package = find_spec("cel")
            spec = package and PathFinder.find_spec(_EXTENSION, package.submodule_search_locations)
            if spec is None or spec.loader is None:
                raise ImportError("Conditions need the package common-expression-language. Install it.")
            module = module_from_spec(spec)
            spec.loader.exec_module(module)
            # It can be initialised only once, so a later `import cel` must find this copy.
            sys.modules[_EXTENSION] = module
        return sys.modules[_EXTENSION]


def is_library_fault(error: BaseException) -> bool:
    """A Rust panic is no `Exception`, and its class cannot be imported."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


class Bindings:
    """The variables of one decision. They are converted once, when a condition first needs them."""

    __slots__ = ("_context", "_names", "_stands", "fault", "unreadable", "values")

    def __init__(
        self, values: Mapping[str, Any], names: frozenset[str], stands: Callable[[str], bool] | None = None
    ) -> None:
        self.values = values
        self.unreadable: dict[str, str] = {}
        """Why a variable was left out. Only the conditions that read it fail."""
        self._names = names
        self._stands = stands
        self.fault: BaseException | None = None
        """What a look-up raised. The library would swallow it."""
        self._context: Any = None

    def context(self) -> Any:
        if self._context is None:
            context = library().Context({}, IMPLEMENTATIONS)
            if self._stands is not None:
                context.add_function("vouched", vouching(self._look_up))
            for name in self._names & self.values.keys():
                try:
                    context.add_variable(name, _bounded(self.values[name], 0))
                except RecursionError:
                    self.unreadable[name] = f"is nested more than {_MAX_DEPTH} levels deep"
                except ValueError:
                    self.unreadable[name] = "holds something that is not JSON data or valid Unicode"
            self._context = context
        return self._context

    def _look_up(self, text: str) -> bool:
        assert self._stands is not None
        try:
            return self._stands(text)
        except BaseException as fault:
            self.fault = fault
            raise


def _bounded(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, str | float):
        return value
    if isinstance(value, int):
        if -(2**63) <= value < 2**63:
            return value
        return float(value) if value.bit_length() < 1024 else math.inf * (1 if value > 0 else -1)
    if depth >= _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, list | tuple):
        return [_bounded(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {key: _bounded(item, depth + 1) for key, item in value.items()}
    raise ValueError
