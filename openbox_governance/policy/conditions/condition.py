"""A compiled condition, and why it sometimes has no answer."""

from collections.abc import Callable, Mapping

from ...deadlines import before_waiting
from . import postponing
from .bindings import Bindings
from .checking import Analysis
from .compiling import compile_tree
from .costs import NotQuick, TooCostly, let_others_run, stop_long_work
from .postponing import Undecidable
from .syntax import parse
from .values import EvaluationError, MissingField, UnreadableVariable, kind_of


class Condition:
    """A CEL expression over the given variables. Making one raises `InvalidCondition` for a mistake."""

    __slots__ = ("_program", "paths", "remarks", "source", "variables", "vouches")

    def __init__(self, source: str, variables: frozenset[str]) -> None:
        tree = parse(source)
        analysis = Analysis(tree, variables)
        self.source = source.strip()
        self.paths = tuple(analysis.paths)
        self.variables = frozenset(path[0] for path in self.paths)
        self.vouches = analysis.vouches
        self.remarks = analysis.remarks
        self._program = compile_tree(tree)

    def value(self, bindings: Bindings) -> object:
        try:
            return self._program(bindings)
        except (EvaluationError, TooCostly) as error:
            raise Undecidable(self._cause(error, bindings)) from None
        except NotQuick:
            before_waiting(0)
        return self._long_value(bindings)

    def holds(self, bindings: Bindings) -> bool:
        answer = self.value(bindings)
        if answer is True or answer is False:
            return bool(answer)
        raise Undecidable(f"its condition gives {kind_of(answer)}, not true or false")

    def _long_value(self, bindings: Bindings) -> object:
        """What `vouched` and `run` say can change between two transactions, so such a condition is not postponed."""
        postponed = postponing.current.get()
        if postponed is not None and not self.vouches and "run" not in self.variables:
            values = bindings.exactly(self.variables)
            if values is not None and postponed.can_give(key := (self, values)):
                return postponed.value(key, bindings, lambda: self._in_full(bindings, let_others_run))
        return self._in_full(bindings, lambda: None)

    def _in_full(self, bindings: Bindings, on_long_work: Callable[[], None]) -> object:
        bindings.on_long_work = on_long_work
        try:
            return self.value(bindings)
        finally:
            bindings.on_long_work = stop_long_work

    def _cause(self, error: Exception, bindings: Bindings) -> str:
        if isinstance(error, UnreadableVariable):
            return str(error)
        facts = dict.fromkeys(_describe(path, bindings.values) for path in self.paths)
        if isinstance(error, MissingField):
            missing = f".{error} is missing"
            return next((fact for fact in facts if fact.endswith(missing)), f"the key {missing[1:]}")
        return f"{error} ({', '.join(facts)})" if facts else str(error)


def _describe(path: tuple[str, ...], value: object) -> str:
    """What is at this path, by its type alone: "args.amount is a string"."""
    for length, step in enumerate(path):
        if not isinstance(value, Mapping):
            return f"{'.'.join(path[:length])} is {kind_of(value)}"
        if step not in value:
            return f"{'.'.join(path[: length + 1])} is missing"
        value = value[step]
    return f"{'.'.join(path)} is {kind_of(value)}"
