"""Find a condition's mistakes at load, and note what it reads."""

import re
from collections.abc import Mapping

from ..decisions import FIELDS, NAMES
from ..errors import did_you_mean, quote, way_out
from . import functions, times
from .patterns import InvalidPattern, written_pattern
from .syntax import Expression
from .tokens import InvalidCondition
from .values import TYPES, EvaluationError

TYPE_NAMES = {tuple(kind.name.split(".")): kind for kind in TYPES.values()}
MACROS = {"all": (2,), "exists": (2,), "exists_one": (2,), "filter": (2,), "map": (2, 3)}

# Each name, with the numbers of arguments that it takes.
FUNCTIONS: Mapping[str, tuple[int, ...]] = {
    **dict.fromkeys(("has", "has_placeholder", "vouched", *functions.FUNCTIONS), (1,)),
    "matches": (2,),
}
METHODS: Mapping[str, tuple[int, ...]] = {
    **MACROS,
    "matches": (1,),
    **{name: tuple(sorted({len(kinds) - 1 for kinds in known})) for name, known in functions.METHODS.items()},
}

# By function: how its text is read, and how to write that text.
_TIME_TEXTS = {
    "duration": (times.read_duration, 'Write one such as "1h30m", in h, m, s, ms, us or ns, and under 292 years.'),
    "timestamp": (times.read_timestamp, 'Write one such as "2030-01-31T09:00:00Z".'),
    **dict.fromkeys(times.CLOCK, (times.read_zone, 'Write one such as "Europe/Paris" or "-08:00".')),
}
# Version 0.1 took these malformed texts, and read "6months" as six minutes. A policy that holds one still loads.
_TOLERATED = {
    "duration": re.compile(r"[-+]*(?i:[0-9.]+(?:e[-+]?[0-9]+)?|inf|infinity|nan)(?:[hms]|us|ns)"),
    "timestamp": re.compile(r".{17}60|.*\u2212|(?:0001-01-01|9999-12-31)[Tt ]"),
}


class Analysis:
    """What a condition reads, and what `lint` should say of it. Making one raises `InvalidCondition` for a mistake."""

    def __init__(self, tree: Expression, variables: frozenset[str]) -> None:
        self._variables = variables
        self.paths: dict[tuple[str, ...], None] = {}
        """What the condition reads, such as ("args", "amount"), in order."""
        self.vouches = False
        self.remarks: dict[str, str] = {}
        """What `lint` has to say, with its level. Each continues a sentence whose subject is the condition."""
        self._visit(tree, frozenset())

    def _visit(self, tree: Expression, bound: frozenset[str]) -> None:
        if path := tree.as_path():
            self._read(path, bound)
        elif tree.kind in ("function", "method"):
            self._call(tree, bound)
        else:
            for part in tree.parts:
                self._visit(part, bound)

    def _read(self, path: tuple[str, ...], bound: frozenset[str]) -> None:
        name = path[0]
        if name in bound or path in TYPE_NAMES:
            return
        if name not in self._variables:
            hint = way_out(name, self._variables | bound | {"true", "false", "null"})
            if name == "None":
                hint = "Write null."
            elif "args" in self._variables and not did_you_mean(name, self._variables | bound | {"true", "false"}):
                hint += " For an argument, write args.NAME. Put quotes around text."
            raise InvalidCondition(f"has no variable {quote(name)}. {hint}")
        if path[1:] and name in NAMES:
            raise InvalidCondition(f"reads a field of {name}, which is text. Write {name} alone.")
        if path[1:] and name in FIELDS and path[1] not in FIELDS[name]:
            raise InvalidCondition(f"has no field {quote(path[1])} in {name}. {way_out(path[1], FIELDS[name])}")
        self.paths[path] = None
        if path == ("process", "line"):  # It is made from these.
            self.paths |= dict.fromkeys([("process", "program"), ("process", "args")])

    def _call(self, tree: Expression, bound: frozenset[str]) -> None:
        name, is_method = tree.text, tree.kind == "method"
        arguments = tree.parts[1:] if is_method else tree.parts
        _check_signature(tree, len(arguments))
        self.vouches |= name == "vouched"
        if is_method:
            self._visit(tree.parts[0], bound)
        if name in MACROS:
            if arguments[0].kind != "name" or arguments[0].text.startswith("_"):
                raise InvalidCondition(f"must give {name}() a name first, as in {name}(x, x > 1).")
            bound |= {arguments[0].text}
        for argument in arguments:
            self._visit(argument, bound)
        if name == "has" and arguments[0].kind != "field":
            raise InvalidCondition('is not valid CEL: has() takes a field. Write has(args.cc), or "cc" in args.')
        if arguments and (text := arguments[-1].as_text()) is not None:
            call = quote(f"{name}({arguments[-1].text})")
            if name == "matches":
                self._pattern(text, call)
            elif name in _TIME_TEXTS:
                self._time(name, text, call)

    def _pattern(self, text: str, call: str) -> None:
        try:
            pattern = written_pattern(text)
        except InvalidPattern as error:
            raise InvalidCondition(f"cannot use {call}: {error}.") from None
        if pattern.problem:
            effect = "has" if pattern.runs else "blocks whenever it reaches"
            self.remarks[f"{effect} {call}: {pattern.problem}."] = "warning"
        for note in pattern.notes:
            self.remarks[f"has {call}: {note}."] = "note"

    def _time(self, name: str, text: str, call: str) -> None:
        read, advice = _TIME_TEXTS[name]
        try:
            read(text)
        except EvaluationError:
            if name not in _TOLERATED or not _TOLERATED[name].match(text):
                what = name if name in _TOLERATED else "time zone"
                raise InvalidCondition(f"cannot use {call}: that is no {what}. {advice}") from None
            self.remarks[f"blocks whenever it reaches {call}: that is no {name}. {advice}"] = "warning"


def _check_signature(call: Expression, count: int) -> None:
    name, is_method = call.text, call.kind == "method"
    known = METHODS if is_method else FUNCTIONS
    if name not in known:
        hint = way_out(name, known)
        if name in FUNCTIONS or name in METHODS:
            hint = f"Write {name}(value)." if is_method else f"Write value.{name}(...)."
        elif name == "len":
            hint = "Write size(value)."
        raise InvalidCondition(f"has no {call.kind} {quote(name)}. {hint}")
    if count not in known[name]:
        raise InvalidCondition(f"gives {name}() {count} arguments. It takes {' or '.join(map(str, known[name]))}.")
