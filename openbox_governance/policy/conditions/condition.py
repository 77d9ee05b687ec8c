"""A compiled condition, and why it sometimes has no answer."""

import re
from collections.abc import Mapping
from typing import Any

from ..errors import quote
from .library import Bindings, is_library_fault, library
from .operators import DIVISION_BY_ZERO, OUT_OF_RANGE, WRONG_TYPE
from .rewriting import Rewriting
from .syntax import parse
from .tokens import InvalidCondition

_KINDS = (
    (type(None), "null"),
    (bool, "a boolean"),
    (int | float, "a number"),
    (str, "a string"),
    (list | tuple, "a list"),
    (Mapping, "a map"),
)
_CAUSES: dict[type, str] = {
    KeyError: "a key is missing",
    IndexError: "an index is past the end of its list",
    ZeroDivisionError: DIVISION_BY_ZERO,
    OverflowError: OUT_OF_RANGE,
    TypeError: WRONG_TYPE,
}
_OUR_CAUSE = re.compile(f"OperandError: ({WRONG_TYPE}|{OUT_OF_RANGE}|{DIVISION_BY_ZERO})")


class Undecidable(Exception):
    """A condition has no answer for these values. The message gives their types, never their content."""


class Condition:
    __slots__ = ("_execute", "_fields", "paths", "source", "variables", "vouches")

    def __init__(self, source: str, variables: frozenset[str]) -> None:
        strict = Rewriting(parse(source), variables)
        self.variables = frozenset(path[0] for path in strict.paths)
        self.source = strict.source
        self.paths = tuple(strict.paths)
        self.vouches = strict.vouches
        self._fields = strict.fields
        self._execute = _compile(strict.source).execute
        for call, probe in strict.constants:
            program = _compile(probe)
            try:
                program.execute({})
            except BaseException as error:
                if not is_library_fault(error):
                    raise
                detail = str(error).partition(". Check ")[0].splitlines()[-1]
                raise InvalidCondition(f"cannot use {quote(call)}: {detail}.") from None

    def value(self, bindings: Bindings) -> Any:
        try:
            return self._execute(bindings.context())
        except BaseException as error:
            if not is_library_fault(error):
                raise
            # The library's own message may quote a value, so it goes no further.
            raise Undecidable(self._cause(error, bindings)) from None

    def holds(self, bindings: Bindings) -> bool:
        answer = self.value(bindings)
        if answer is True or answer is False:
            return bool(answer)
        raise Undecidable(f"its condition gives {kind_of(answer)}, not true or false")

    def _cause(self, error: BaseException, bindings: Bindings) -> str:
        if unreadable := self.variables & bindings.unreadable.keys():
            return f"{min(unreadable)} {bindings.unreadable[min(unreadable)]}"
        facts = dict.fromkeys(_describe(path, bindings.values) for path in self.paths)
        if isinstance(error, KeyError) and error.args[0] in self._fields:
            missing = f".{error.args[0]} is missing"
            return next((fact for fact in facts if fact.endswith(missing)), f"the key {missing[1:]}")
        if ours := _OUR_CAUSE.search(str(error)):
            cause = ours[1]
        else:
            cause = _CAUSES.get(type(error), "a value is missing, or a function cannot use it")
        return f"{cause} ({', '.join(facts)})" if facts else cause


def _compile(source: str) -> Any:
    compile_ = library().compile
    try:
        return compile_(source)
    except BaseException as error:
        if not is_library_fault(error):
            raise
        # The library's positions refer to the rewritten source, so only its reason is of use.
        reason = re.search(r"ERROR: <input>:\S+ (.*)", str(error))
        raise InvalidCondition(f"is not valid CEL: {reason[1][:120] if reason else 'no reason'}.") from None


def _describe(path: tuple[str, ...], value: Any) -> str:
    for length, step in enumerate(path):
        if not isinstance(value, Mapping):
            return f"{'.'.join(path[:length])} is {kind_of(value)}"
        if step not in value:
            return f"{'.'.join(path[: length + 1])} is missing"
        value = value[step]
    return f"{'.'.join(path)} is {kind_of(value)}"


def kind_of(value: Any) -> str:
    if isinstance(value, float) and value != value:
        return "NaN"
    return next((name for kind, name in _KINDS if isinstance(value, kind)), "another kind of value")
