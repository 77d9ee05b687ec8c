"""Short forms of values for a list, whose size must not grow with them. The request's own page has them whole."""

from dataclasses import dataclass

from .values import as_typed


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The first fields of some arguments, each with its name and its value as text, and how many others there are."""

    fields: list[tuple[str, str]]
    more: int


def shortened(text: str, length: int) -> str:
    """Both ends stay, since two long values often differ only at one."""
    return text if len(text) <= length else f"{text[: length * 2 // 3]}…{text[-(length // 3) :]}"


def excerpt_of(args: object, fields: int, length: int) -> Excerpt:
    named = list(args.items()) if isinstance(args, dict) else [] if args is None else [("value", args)]
    first = [(shortened(as_typed(name), 30), shortened(as_typed(value), length)) for name, value in named[:fields]]
    return Excerpt(first, len(named) - len(first))
