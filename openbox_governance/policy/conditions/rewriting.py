"""Check a condition's names, and write it again with our strict operators in place of CEL's."""

from collections.abc import Mapping

from ..errors import did_you_mean, quote, way_out
from ..events import FIELDS, NAMES
from .operators import BINARY
from .syntax import Expression
from .tokens import InvalidCondition

_TYPES = frozenset({"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "uint"})
_MACROS = {"all": (2,), "exists": (2,), "exists_one": (2,), "filter": (2,), "map": (2, 3)}
_CONVERSIONS = ("bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint")
_CLOCK = ("FullYear", "Month", "Date", "DayOfMonth", "DayOfWeek", "DayOfYear", "Hours", "Minutes", "Seconds")

# Each name, with the numbers of arguments that it takes.
FUNCTIONS: Mapping[str, tuple[int, ...]] = dict.fromkeys(("has", "size", "vouched", *_CONVERSIONS), (1,))
METHODS: Mapping[str, tuple[int, ...]] = {
    **_MACROS,
    **dict.fromkeys(("contains", "startsWith", "endsWith", "matches"), (1,)),
    **dict.fromkeys(("size", "lowerAscii", "upperAscii", *(f"get{unit}" for unit in _CLOCK)), (0,)),
}


class Rewriting:
    """The strict source of a condition, and what was learnt on the way."""

    def __init__(self, tree: Expression, variables: frozenset[str]) -> None:
        self._variables = variables
        self.paths: dict[tuple[str, ...], None] = {}
        """What the condition reads, such as ("args", "amount"), in order."""
        self.fields: set[str] = set()
        self.vouches = False
        self.constants: list[tuple[str, str]] = []
        """Each literal pattern, duration or time, with an expression that fails if it is malformed."""
        self.source = self._write(tree, frozenset())

    def _write(self, tree: Expression, bound: frozenset[str]) -> str:
        if path := _path(tree):
            self._read(path, bound)
            return _path_source(tree)
        if tree.kind in ("function", "method"):
            return self._call(tree, bound)
        parts = [self._write(part, bound) for part in tree.parts]
        match tree.kind:
            case "operator":
                return _operator(tree, parts)
            case "prefix":
                return f"(!{parts[0]})" if tree.text == "!" else f"_negate({parts[0]})"
            case "choice":
                return "({} ? {} : {})".format(*parts)
            case "field":
                self.fields.add(tree.text)
                return f"{parts[0]}.{tree.text}"
            case "index":
                return "{}[{}]".format(*parts)
            case "list":
                return f"[{', '.join(parts)}]"
            case "map":
                return "{" + ", ".join(map("{}: {}".format, parts[::2], parts[1::2])) + "}"
        return tree.text

    def _read(self, path: tuple[str, ...], bound: frozenset[str]) -> None:
        name = path[0]
        self.fields.update(path[1:])
        if name in bound or (name in _TYPES and len(path) == 1):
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

    def _call(self, tree: Expression, bound: frozenset[str]) -> str:
        name, is_method = tree.text, tree.kind == "method"
        known = METHODS if is_method else FUNCTIONS
        arguments = tree.parts[1:] if is_method else tree.parts
        if name not in known:
            hint = way_out(name, known)
            if name in FUNCTIONS or name in METHODS:
                hint = f"Write {name}(value)." if is_method else f"Write value.{name}(...)."
            elif name == "len":
                hint = "Write size(value)."
            raise InvalidCondition(f"has no {tree.kind} {quote(name)}. {hint}")
        if len(arguments) not in known[name]:
            raise InvalidCondition(f"gives {name}() {len(arguments)} arguments. It takes {known[name][0]}.")
        self.vouches |= name == "vouched"
        receiver = f"{self._write(tree.parts[0], bound)}." if is_method else ""
        if name in _MACROS:
            if arguments[0].kind != "name" or arguments[0].text.startswith("_"):
                raise InvalidCondition(f"must give {name}() a name first, as in {name}(x, x > 1).")
            bound |= {arguments[0].text}
        call = f"{name}({', '.join(self._write(argument, bound) for argument in arguments)})"
        if name in ("matches", "duration", "timestamp") and arguments[0].kind == "string":
            self.constants.append((call, f'"".{call}' if is_method else call))
        return receiver + call


def _operator(tree: Expression, parts: list[str]) -> str:
    sign, last = tree.text, tree.parts[-1]
    asks_for_null = sign in ("==", "!=") and any(part.kind == "null" for part in tree.parts)
    if sign not in BINARY or asks_for_null:
        return "(" + f" {sign} ".join(parts) + ")"
    if sign in ("==", "!=") and last.kind == "string" and last.text[0] not in "bB":
        # The commonest test stays in native code: only a string can be joined to a string.
        return f'({parts[0]} + "" {sign} {parts[1]})'
    if sign == "in" and tree.parts[0].kind == "null":
        return f"(null in {parts[1]})"
    if sign == "in" and last.kind == "list" and any(item.kind == "null" for item in last.parts):
        sign = "in with null"
    return f"{BINARY[sign].__name__}({', '.join(parts)})"


def _path(tree: Expression) -> tuple[str, ...]:
    """The steps of `args.a["b"]`, or none for any other kind of expression."""
    if tree.kind == "name":
        return (tree.text,)
    if tree.kind == "field":
        step = tree.text
    elif tree.kind == "index" and tree.parts[1].kind == "string":
        step = tree.parts[1].text.strip("\"'")
    else:
        return ()
    start = _path(tree.parts[0])
    return (*start, step) if start else ()


def _path_source(tree: Expression) -> str:
    if tree.kind == "name":
        return tree.text
    return _path_source(tree.parts[0]) + (f"[{tree.parts[1].text}]" if tree.parts[1:] else f".{tree.text}")
