"""A command line's options, read as `getopt` reads them."""

from collections import deque

from .commands import Unreadable, Word

Options = list[tuple[str, Word]]
_NO_VALUE = Word.of("")


def read_options(args: list[Word], known: str, stop_at: tuple[str, ...] = ()) -> tuple[Options, list[Word]]:
    """The options up to the first operand, and the words after them.

    `known` lists their names. One that ends in `=` takes a value, and one that ends in `?` may have a value attached.
    Any other option raises `Unreadable`, since we cannot tell whether the next word is its value.
    """
    kinds = {name.rstrip("=?"): name[-1] for name in known.split()}
    options: Options = []
    rest = deque(args)
    while rest and rest[0].text != "-" and not (options and options[-1][0] in stop_at):
        word = rest[0]
        if word.lead[:1] != "-" and (word.lead or word.text is not None or "/" in word.tail):
            break
        if word.text is None:
            raise Unreadable
        rest.popleft()
        if word.text == "--":
            break
        for name, attached in _named(word.text, kinds):
            if attached is None and kinds[name] == "=":
                if not rest or not rest[0].single:
                    raise Unreadable
                options.append((name, rest.popleft()))
            else:
                options.append((name, Word.of(attached) if attached else _NO_VALUE))
    return options, list(rest)


def _named(text: str, kinds: dict[str, str]) -> list[tuple[str, str | None]]:
    """The options in one word, each with the value that is attached to it."""
    if text.startswith("--"):
        name, equals, value = text[2:].partition("=")
        if len(name) < 2 or name not in kinds:
            raise Unreadable
        return [(name, value if equals else None)]
    found: list[tuple[str, str | None]] = []
    for after, letter in enumerate(text[1:], 2):
        if letter not in kinds:
            raise Unreadable
        if kinds[letter] in "=?":
            return [*found, (letter, text[after:] or None)]
        found.append((letter, None))
    return found
