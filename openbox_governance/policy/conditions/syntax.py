"""Parse a condition into a tree."""

from collections.abc import Iterator
from dataclasses import dataclass

from .tokens import InvalidCondition, Token, read_string, tokenize

# Checking and evaluating recurse, and must fit in what the application has left of the stack.
MAX_DEPTH = 24
_LEVELS = (("||",), ("&&",), ("==", "!=", "<", "<=", ">", ">=", "in"), ("+", "-"), ("*", "/", "%"))
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs}


@dataclass(frozen=True, slots=True)
class Expression:
    kind: str
    text: str
    parts: tuple["Expression", ...]
    depth: int

    def walk(self) -> Iterator["Expression"]:
        """This expression and all those inside it."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def as_text(self) -> str | None:
        """Its value, if it is a string literal."""
        value = read_string(self.text) if self.kind == "string" else None
        return value if isinstance(value, str) else None

    def as_path(self) -> tuple[str, ...]:
        """The steps of `args.a["b"]`, or none for any other kind of expression."""
        if self.kind == "name":
            return (self.text,)
        step = self.text if self.kind == "field" else self.parts[1].as_text() if self.kind == "index" else None
        if step is None or not (start := self.parts[0].as_path()):
            return ()
        return (*start, step)


def parse(source: str) -> Expression:
    parser = _Parser(tokenize(source))
    tree = parser.expression()
    parser.expect("")
    return tree


def _check_depth(depth: int) -> int:
    if depth > MAX_DEPTH:
        raise InvalidCondition(f"is nested more than {MAX_DEPTH} levels deep. Split it into several rules.")
    return depth


def _node(kind: str, text: str = "", *parts: Expression) -> Expression:
    return Expression(kind, text, parts, _check_depth(1 + max((part.depth for part in parts), default=0)))


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._rest = tokens[::-1]
        self._depth = 0

    def expect(self, text: str) -> None:
        if not self._take(text):
            raise self._rest[-1].unexpected()

    def expression(self) -> Expression:
        self._depth = _check_depth(self._depth + 1)
        tree = self._binary(0)
        if self._take("?"):
            then = self._binary(0)
            self.expect(":")
            tree = _node("choice", "", tree, then, self.expression())
        self._depth -= 1
        return tree

    def _take(self, text: str) -> bool:
        found = self._rest[-1].text == text
        if found:
            self._rest.pop()
        return found

    def _binary(self, lowest: int) -> Expression:
        tree = self._unary()
        while (level := _PRECEDENCE.get(self._rest[-1].text, -1)) >= lowest:
            sign = self._rest.pop().text
            parts = [tree, self._binary(level + 1)]
            # A chain of && or || is one level deep, however long it is.
            while sign in ("&&", "||") and self._take(sign):
                parts.append(self._binary(level + 1))
            tree = _node("operator", sign, *parts)
        return tree

    def _unary(self) -> Expression:
        signs = []
        while self._rest[-1].text in ("!", "-"):
            signs.append(self._rest.pop().text)
        tree = self._member()
        for sign in reversed(signs):
            if sign == "-" and tree.kind == "number" and tree.text[0] != "-" and tree.text[-1] not in "uU":
                tree = _node("number", sign + tree.text)
            else:
                tree = _node("prefix", sign, tree)
        return tree

    def _member(self) -> Expression:
        tree = self._primary()
        while True:
            if self._take("["):
                tree = _node("index", "", tree, self.expression())
                self.expect("]")
            elif self._take("."):
                tree = self._selection(tree)
            else:
                return tree

    def _selection(self, owner: Expression) -> Expression:
        """The field or the method after a dot."""
        name = self._rest.pop()
        if name.kind == "quoted_name":
            return _node("field", name.text.strip("`"), owner)
        if name.kind != "name":
            raise name.unexpected()
        if name.text in ("true", "false", "null", "in"):
            raise InvalidCondition(f'is not valid CEL: "{name.text}" is a keyword. Write ["{name.text}"] instead.')
        if not self._take("("):
            return _node("field", name.text, owner)
        if (owner.kind, owner.text, name.text) == ("name", "strings", "quote"):
            return _node("function", "strings.quote", *self._sequence(")"))
        return _node("method", name.text, owner, *self._sequence(")"))

    def _primary(self) -> Expression:
        token = self._rest.pop()
        if token.kind in ("string", "number"):
            return _node(token.kind, token.text)
        if token.text in ("true", "false", "null"):
            return _node("null" if token.text == "null" else "boolean", token.text)
        if token.kind == "name" and token.text not in ("not", "in"):
            if self._take("("):
                return _node("function", token.text, *self._sequence(")"))
            return _node("name", token.text)
        if token.text == "(":
            tree = self.expression()
            self.expect(")")
            return tree
        if token.text == "[":
            return _node("list", "", *self._sequence("]"))
        if token.text == "{":
            return _node("map", "", *self._sequence("}"))
        raise token.unexpected()

    def _sequence(self, closer: str) -> list[Expression]:
        """Items up to the closer. A map's keys and values alternate."""
        items = []
        while not self._take(closer):
            items.append(self.expression())
            if closer == "}":
                self.expect(":")
                items.append(self.expression())
            if not self._take(","):
                self.expect(closer)
                break
        return items
