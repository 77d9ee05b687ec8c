"""Turn a checked tree into nested Python functions, so that a decision does not walk the tree again."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from ..wording import Unvouchable, vouching
from . import logic, operators
from .bindings import Bindings
from .checking import MACROS, TYPE_NAMES
from .costs import Meter
from .functions import FUNCTIONS, METHODS, Overloads
from .logic import Program
from .patterns import matches_computed, written_pattern
from .syntax import Expression
from .tokens import read_number, read_string
from .values import WRONG_TYPE, EvaluationError, MissingField

_WORDS = {"true": True, "false": False, "null": None}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}


def compile_tree(tree: Expression) -> Program:
    # Without these, each part runs once, in time that is linear in its operands, and needs no counting.
    metered = any(
        part.text in MACROS or (part.text == "matches" and part.parts[-1].as_text() is None)
        for part in tree.walk()
        if part.kind in ("function", "method")
    )
    program = _Compiler(metered).compile(tree, ())

    def run_metered(bindings: Bindings) -> object:
        bindings.meter = Meter(bindings.on_long_work)
        return program(bindings)

    return run_metered if metered else program


@dataclass(frozen=True, slots=True)
class _Constant:
    """A program whose value is known at load."""

    value: object

    def __call__(self, bindings: Bindings) -> object:
        return self.value


class _Compiler:
    def __init__(self, metered: bool) -> None:
        self._metered = metered

    def compile(self, tree: Expression, loops: tuple[str, ...]) -> Program:
        """`loops` holds the variables of the loops around the tree, the outermost first."""
        if path := tree.as_path():
            return _path(path, loops)
        if tree.kind in ("function", "method"):
            return self._call(tree, loops)
        parts = [self.compile(part, loops) for part in tree.parts]
        match tree.kind:
            case "operator":
                return self._operator(tree, parts)
            case "prefix":
                return _apply(operators.invert if tree.text == "!" else operators.negate, parts)
            case "choice":
                return logic.choice(*parts)
            case "field":
                return _apply(operators.select, [*parts, _Constant(tree.text)])
            case "index":
                return _apply(operators.index, parts)
            case "list":
                return _folded(lambda *items: list(items), parts)
            case "map":
                return _folded(operators.new_map, parts)
            case "number":
                return _Constant(read_number(tree.text))
            case "string":
                return _Constant(read_string(tree.text))
        return _Constant(_WORDS[tree.text])

    def _operator(self, tree: Expression, parts: list[Program]) -> Program:
        sign, left, right = tree.text, tree.parts[0], tree.parts[-1]
        if sign in ("&&", "||"):
            return logic.chain(parts, decisive=sign == "||")
        # Null is the wrong type everywhere, except where the condition itself spells it out.
        if sign in ("==", "!=") and "null" in (left.kind, right.kind):
            return _apply(lambda one, other: (one is other) == (sign == "=="), parts)
        operation = operators.BINARY[sign]
        if sign == "in" and left.kind == "null":
            operation = operators.has_null
        elif sign == "in" and right.kind == "list" and any(item.kind == "null" for item in right.parts):
            operation = operators.within_or_null
        elif sign in _COMPARISONS and not self._metered and isinstance(constant := parts[1], _Constant):
            return _compared(parts[0], sign, constant.value)
        return self._priced(sign, operation, parts)

    def _call(self, tree: Expression, loops: tuple[str, ...]) -> Program:
        name = tree.text
        if name in MACROS:
            collection, variable, *body = tree.parts
            inside = [self.compile(part, (*loops, variable.text)) for part in body]
            steps = 1 + sum(map(_steps, body))
            return logic.loop(name, self.compile(collection, loops), len(loops), steps, inside)
        if name == "has":
            [field] = tree.parts
            return _apply(operators.has, [self.compile(field.parts[0], loops), _Constant(field.text)])
        parts = [self.compile(part, loops) for part in tree.parts]
        if name == "vouched":
            return self._vouched(parts[0])
        if name == "has_placeholder":
            return lambda bindings: self._priced(name, bindings.has_placeholder, parts)(bindings)
        if name == "matches":
            if (text := tree.parts[1].as_text()) is not None:
                return self._priced(name, written_pattern(text).matches, parts[:1])
            return lambda bindings: matches_computed(parts[0](bindings), parts[1](bindings), bindings.meter)
        function = _dispatch((METHODS if tree.kind == "method" else FUNCTIONS)[name])
        if name in ("duration", "timestamp") and isinstance(known := _folded(function, parts), _Constant):
            return known
        return self._priced(name, function, parts)

    def _vouched(self, argument: Program) -> Program:
        metered = self._metered

        def run(bindings: Bindings) -> bool:
            assert bindings.stands is not None
            value = argument(bindings)
            if metered:
                bindings.meter.spend_on_call("vouched", [value])
            try:
                return vouching(bindings.stands)(value)
            except Unvouchable:
                raise EvaluationError(WRONG_TYPE) from None

        return run

    def _priced(self, name: str, function: Callable[..., Any], parts: Sequence[Program]) -> Program:
        """Apply a function whose work may grow with its operands."""
        if not self._metered:
            return _apply(function, parts)

        def run(bindings: Bindings) -> object:
            operands = [part(bindings) for part in parts]
            bindings.meter.spend_on_call(name, operands)
            result = function(*operands)
            bindings.meter.spend_on_result(result)
            return result

        return run


def _compared(left: Program, sign: str, constant: object) -> Program:
    """The commonest part of a condition. Between two integers or two texts, Python's operator is CEL's."""
    quick, careful = _COMPARISONS[sign], operators.BINARY[sign]
    kind = type(constant) if type(constant) in (int, str) else None

    def run(bindings: Bindings) -> object:
        value = left(bindings)
        return quick(value, constant) if type(value) is kind else careful(value, constant)

    return run


def _path(path: tuple[str, ...], loops: tuple[str, ...]) -> Program:
    name, fields = path[0], path[1:]
    if name not in loops and path in TYPE_NAMES:
        return _Constant(TYPE_NAMES[path])
    # The innermost loop with this variable hides the others.
    slot = {variable: depth for depth, variable in enumerate(loops)}.get(name, name)

    def run(bindings: Bindings) -> object:
        known = bindings.known
        value = known[slot] if slot in known else bindings.read(name)
        for field in fields:
            if type(value) is not dict:
                raise EvaluationError(WRONG_TYPE)
            if field not in value:
                raise MissingField(field)
            value = value[field]
        return value

    return run


def _dispatch(overloads: Overloads) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        function = overloads.get(tuple(map(type, operands)))
        if function is None:
            raise EvaluationError(WRONG_TYPE)
        return function(*operands)

    return call


def _apply(function: Callable[..., Any], parts: Sequence[Program]) -> Program:
    """Evaluate the parts, and pass their values to the function. The commonest shapes skip building a list."""
    match parts:
        case [only]:
            return lambda bindings: function(only(bindings))
        case [left, _Constant(value)]:
            return lambda bindings: function(left(bindings), value)
    return lambda bindings: function(*[part(bindings) for part in parts])


def _folded(function: Callable[..., Any], parts: Sequence[Program]) -> Program:
    """Like `_apply`, but done once, at load, if every part is a constant and it succeeds."""
    values = [part.value for part in parts if isinstance(part, _Constant)]
    if len(values) == len(parts):
        with suppress(EvaluationError):
            return _Constant(function(*values))
    return _apply(function, parts)


def _steps(tree: Expression) -> int:
    """What one evaluation costs, apart from the size of its values. A list of literals is built at load."""
    if tree.kind == "list" and all(part.kind in ("string", "number") for part in tree.parts):
        return 1
    return 1 + sum(map(_steps, tree.parts))
