"""The verbs of SQL text: one for each statement, and one for each change that a statement carries inside it."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from .tokens import SqlToken, has_too_many_readings, readings

UNKNOWN = "?"
"""Stands among the verbs of text that may have more than those that were found."""

_QUOTED, _NAME = "'", "a name"
_CHANGES = {"INSERT", "UPDATE", "DELETE", "MERGE"}
_AFTER_WITH = _CHANGES | {"SELECT", "REPLACE", "VALUES", "TABLE"}
_AFTER_EXPLAIN = _AFTER_WITH | {"WITH", "CREATE", "DECLARE", "EXECUTE", "REFRESH", "PRAGMA"}
# The verbs that may run the statement that follows their options, and the words with which it can begin.
_PREFIXES = {
    "EXPLAIN": _AFTER_EXPLAIN,
    "DESCRIBE": _AFTER_EXPLAIN,
    "ANALYZE": _CHANGES | {"SELECT", "REPLACE", "WITH"},
}
# In a WITH clause a name follows these, and `delete` is a legal name.
_BEFORE_A_NAME = {"WITH", "RECURSIVE", ",", "BY", "SET", "USING", "CYCLE"}
# The words with which a statement of some verb also does the work of another.
_CARRIED: dict[str, dict[tuple[str, ...], str]] = {
    "MERGE": {("THEN", change): change for change in _CHANGES},
    "INSERT": {("DO", "UPDATE"): "UPDATE", ("KEY", "UPDATE"): "UPDATE", ("INSERT", "OR", "REPLACE"): "REPLACE"},
    "UPDATE": {("UPDATE", "OR", "REPLACE"): "REPLACE"},
    "LOAD": {("REPLACE", "INTO"): "REPLACE"},
    "CREATE": {("OR", "REPLACE", what): "DROP" for what in ("TABLE", "DATABASE", "SCHEMA")},
}


def verbs_of(statement: str, system: str | None = None) -> list[str]:
    """In upper case, in order, each once. Text that can be read in several ways has the verbs of them all."""
    return list(verb_counts(statement, system))


def verb_counts(statement: str, system: str | None = None, backslash_escapes: bool | None = None) -> Counter[str]:
    """How often each verb stands in the text, in the reading that has it most."""
    counts: Counter[str] = Counter()
    for tokens in readings(statement, system, backslash_escapes):
        counts |= Counter(verb for words in _statements(statement, tokens) for verb in _verbs(words))
    if has_too_many_readings(statement, system):
        counts[UNKNOWN] = 1
    return counts


def _statements(text: str, tokens: Iterator[SqlToken]) -> Iterator[list[str]]:
    words = (
        text[start:end].upper() if kind == "plain" else _QUOTED for kind, start, end in tokens if kind != "comment"
    )
    return (list(statement) for is_end, statement in itertools.groupby(words, ";".__eq__) if not is_end)


@dataclass(slots=True)
class _Level:
    """What is known inside one pair of brackets."""

    verb: str = ""
    selects: bool = False


def _verbs(words: list[str]) -> Iterator[str]:
    if _is_reading_pragma(words):
        yield "SELECT"  # SQLite offers the same rows as `SELECT * FROM pragma_table_info(…)`
        return
    levels, starts = [_Level()], True
    awaited: Collection[str] = ()
    earlier = previous = before_bracket = ""
    for word in words:
        level = levels[-1]
        if previous == "INTO" and _creates(level, word):
            yield "CREATE"
        if word == "(":
            starts = starts or level.verb == previous == "COPY" or (level.verb == "WITH" and previous == ")")
            before_bracket = previous
            levels.append(_Level())
        elif word == ")":
            if len(levels) > 1:
                levels.pop()
        elif _is_a_name(level, previous, word):
            word = _NAME
        elif word[0].isalpha():
            if (
                starts
                or word in awaited
                or (level.verb == "WITH" and word in _AFTER_WITH)
                or (previous == "(" and before_bracket in ("AS", "MATERIALIZED") and word in {*_CHANGES, "WITH"})
            ):
                level.verb = "DESCRIBE" if word == "DESC" else word
                starts, awaited = False, _PREFIXES.get(level.verb, ())
                if word != "WITH":
                    yield level.verb
            elif _leads_to_a_statement(level, words, word):
                starts = True
            elif carried := _carried(level.verb, (earlier, previous, word)):
                yield carried
            level.selects = level.selects or word == "SELECT"
        earlier, previous = previous, word


def _carried(verb: str, last_three: tuple[str, ...]) -> str | None:
    phrases = _CARRIED.get(verb, {})
    return phrases.get(last_three[1:]) or phrases.get(last_three)


def _is_a_name(level: _Level, previous: str, word: str) -> bool:
    """Whether a word stands where even a keyword is only a name, as in `t.into` and `1 AS into`."""
    if level.verb == "WITH" and previous in _BEFORE_A_NAME:
        return (previous, word) != ("WITH", "RECURSIVE")
    return previous == "." or (previous == "AS" and word in ("AS", "INTO"))


def _creates(level: _Level, target: str) -> bool:
    """Whether `INTO target` makes a table or a file. A MySQL variable is neither."""
    if level.selects:
        return not target.startswith("@")
    return target in ("OUTFILE", "DUMPFILE") and level.verb not in ("INSERT", "REPLACE", "MERGE")


def _leads_to_a_statement(level: _Level, words: list[str], word: str) -> bool:
    """`PREPARE p AS …`, and MariaDB's `SET STATEMENT x = 1 FOR …` and `BEGIN NOT ATOMIC …`."""
    if (level.verb, word) == ("SET", "FOR"):
        return words[1] == "STATEMENT"
    return (level.verb, word) in (("PREPARE", "AS"), ("BEGIN", "ATOMIC"))


# SQLite's PRAGMA statements that only read. Any other is taken to write.
# The argument of these says what to report on.
_PRAGMA_REPORTS = {
    *("TABLE_INFO", "TABLE_XINFO", "TABLE_LIST", "INDEX_INFO", "INDEX_XINFO", "INDEX_LIST"),
    *("FOREIGN_KEY_LIST", "FOREIGN_KEY_CHECK", "INTEGRITY_CHECK", "QUICK_CHECK"),
}
# These only read when they have no argument. With one, even in brackets, most of them set a value.
_PRAGMA_VALUES = {
    *("COLLATION_LIST", "COMPILE_OPTIONS", "DATABASE_LIST", "FUNCTION_LIST", "MODULE_LIST", "PRAGMA_LIST"),
    *("APPLICATION_ID", "DATA_VERSION", "SCHEMA_VERSION", "USER_VERSION", "ENCODING"),
    *("FREELIST_COUNT", "MAX_PAGE_COUNT", "PAGE_COUNT", "PAGE_SIZE", "CACHE_SIZE", "MMAP_SIZE"),
    *("AUTO_VACUUM", "BUSY_TIMEOUT", "DEFER_FOREIGN_KEYS", "FOREIGN_KEYS", "JOURNAL_MODE", "LOCKING_MODE"),
    *("QUERY_ONLY", "READ_UNCOMMITTED", "RECURSIVE_TRIGGERS", "SECURE_DELETE", "SYNCHRONOUS", "TEMP_STORE"),
}


def _is_reading_pragma(words: Sequence[str]) -> bool:
    """`words` are the tokens of one statement, in upper case."""
    if len(words) < 2 or words[0] != "PRAGMA":
        return False
    name, *argument = words[3:] if len(words) > 3 and words[2] == "." else words[1:]
    return name in _PRAGMA_REPORTS or (name in _PRAGMA_VALUES and not argument)
