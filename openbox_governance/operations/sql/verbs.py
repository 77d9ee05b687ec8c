"""The verbs of SQL text: one for each statement, and one for each change that a statement carries inside it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from .tokens import readings

_CHANGES = {"INSERT", "UPDATE", "DELETE", "MERGE"}
_AFTER_WITH = _CHANGES | {"SELECT", "REPLACE", "VALUES", "TABLE"}
_AFTER_EXPLAIN = _AFTER_WITH | {"WITH", "CREATE", "DECLARE", "EXECUTE", "REFRESH"}
# In a WITH clause a name follows these, and `delete` is a legal name.
_BEFORE_A_NAME = {"WITH", "RECURSIVE", ",", "BY", "SET", "USING", "CYCLE"}


def verbs_of(statement: str, system: str | None = None) -> list[str]:
    """In upper case, in order, each once. Text that can be read in several ways has the verbs of them all."""
    return list(dict.fromkeys(verb for tokens in readings(statement, system) for verb in _verbs(tokens)))


def verb_counts(statement: str, system: str | None = None) -> Counter[str]:
    """How often each verb stands in the text, in the reading that has it most."""
    counts: Counter[str] = Counter()
    for tokens in readings(statement, system):
        counts |= Counter(_verbs(tokens))
    return counts


@dataclass(slots=True)
class _Level:
    """What is known inside one pair of brackets."""

    verb: str = ""
    selects: bool = False


def _verbs(tokens: Iterator[str]) -> Iterator[str]:
    levels, starts, explains = [_Level()], True, False
    previous = before_bracket = ""
    for token in tokens:
        level = levels[-1]
        if token == ";":
            levels, starts, explains = [_Level()], True, False
        elif token == "(":
            starts = starts or level.verb == previous == "COPY" or (level.verb == "WITH" and previous == ")")
            before_bracket = previous
            levels.append(_Level())
        elif token == ")":
            if len(levels) > 1:
                levels.pop()
        elif level.verb == "WITH" and previous in _BEFORE_A_NAME and (previous, token) != ("WITH", "RECURSIVE"):
            token = "a name"
        elif token[0].isalpha():
            if (
                starts
                or (explains and token in _AFTER_EXPLAIN)
                or (level.verb == "WITH" and token in _AFTER_WITH)
                or (previous == "(" and before_bracket in ("AS", "MATERIALIZED") and token in {*_CHANGES, "WITH"})
            ):
                level.verb, starts, explains = token, False, token == "EXPLAIN"
                if token != "WITH":
                    yield token
            elif level.verb == "PREPARE" and token == "AS":
                starts = True
            elif carried := _carried(level, previous, token):
                yield carried
            level.selects = level.selects or token == "SELECT"
        previous = token


def _carried(level: _Level, previous: str, word: str) -> str | None:
    if word == "INTO" and level.selects:
        return "CREATE"
    if level.verb == "MERGE" and previous == "THEN" and word in _CHANGES:
        return word
    if level.verb == "INSERT" and (previous, word) in (("DO", "UPDATE"), ("OR", "REPLACE")):
        return word
    return None
