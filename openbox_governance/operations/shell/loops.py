"""The files that a `for` loop hands to a program that only reads them, as in `for f in *.py; do cat "$f"; done`."""

import re
from dataclasses import replace

from .commands import Command, Script, Word
from .patterns import literal

READERS = frozenset({"cat", "head", "tail", "nl", "wc", "grep", "echo"})
"""None of these changes a variable or the directory, unless a function takes its name."""
CHANGE_VARIABLES = frozenset({"trap", "declare", "typeset", "local", "readonly", None})
"""After these, a loop's variable may hold something other than its values. None is a command that is not seen."""


def with_loop_values(loop: Command) -> list[Script]:
    """Its bodies, in which each `"$name"` now stands for all of the values, if nothing there can change it."""
    if loop.counts_over is None:
        return loop.bodies
    name, values = loop.counts_over
    commands = [command for body in loop.bodies for pipeline in body for command in pipeline.commands]
    # The shell sets `_` and many names in capitals itself.
    if not (re.match("[a-z]", name) and all(map(_is_plain, values)) and all(map(_only_reads, commands))):
        return loop.bodies
    forms = tuple(form for value in values for form in value.forms or [literal(value.text or "")])
    sources = (f'"${name}"', f'"${{{name}}}"')
    for command in commands:
        command.words = [replace(word, forms=forms) if word.source in sources else word for word in command.words]
    return loop.bodies


def is_loop_value(word: Word) -> bool:
    return bool(word.forms) and word.source.startswith('"$')


def _is_plain(value: Word) -> bool:
    return bool(value.text or value.forms) and not any(text.startswith("-") for text in (value.lead, *value.forms))


def _only_reads(command: Command) -> bool:
    is_simple = command.kind == "simple" and not (command.assignments or command.arithmetic)
    return is_simple and bool(command.words) and command.words[0].text in READERS
