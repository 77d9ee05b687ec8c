"""Parse a condition into a tree. The CEL library keeps its own tree to itself."""

from dataclasses import dataclass

from .tokens import InvalidCondition, Token, tokenize

# The library recurses on the native stack, where an overflow ends the process.
MAX_DEPTH = 24
_LEVELS = (("||",), ("&&",), ("==", "!=", "<", "<=", ">", ">=", "in"), ("+", "-"), ("*", "/", "%"))
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs}


@dataclass(frozen=True, slots=True)
class Expression:
    kind: str
    text: str
    parts: tuple["Expression", ...]
    depth: int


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
            if sign == "-" and tree.kind == "number" and not tree.text.startswith("-"):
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
                name = self._rest.pop()
                if name.kind != "name":
                    raise name.unexpected()
                if self._take("("):
                    tree = _node("method", name.text, tree, *self._sequence(")"))
                else:
                    tree = _node("field", name.text, tree)
            else:
                return tree

    def _primary(self) -> Expression:
        token = self._rest.pop()
        if token.kind in ("string", "number"):
            return _node(token.kind, token.text)
        if token.text in ("true", "false", "null"):
            return _node("null" if token.text == "null" else "boolean", token.text)
        if token.kind == "name" and token.text != "not":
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
