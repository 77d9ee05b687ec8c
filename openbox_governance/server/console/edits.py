"""Editing a call's arguments in a form: one field for each value, which keeps that value's type."""

import copy
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from ...plain_text import visible
from ...protocol.values import JsonObject
from ..bodies import parse_object
from ..service import Refused

Path = tuple[str | int, ...]
Kind = Literal["number", "boolean", "line", "lines", "json"]

MOST_FIELDS = 100
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,999})(\.\d{1,999})?([eE][-+]?\d{1,3})?", re.ASCII)
# In much of the world 1.500 is fifteen hundred.
_MAY_BE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


class Mistyped(Exception):
    """What was typed cannot be read. `field` is the name of the form's field."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(problem)
        self.field = field


@dataclass(frozen=True, slots=True)
class Field:
    """One value, at any depth. A form names it by its position, which is fixed for each revision of a request."""

    name: str
    path: Path
    value: Any

    @property
    def label(self) -> str:
        return label_of(self.path)

    @property
    def kind(self) -> Kind:
        """Text that a browser would change or hide is edited as JSON, with its escapes."""
        if isinstance(self.value, bool):
            return "boolean"
        if isinstance(self.value, int | float):
            return "number"
        if not isinstance(self.value, str):
            return "json"
        lines = self.value.split(self._line_break)
        if any(visible(line) != line for line in lines):
            return "json"
        return "lines" if len(lines) > 1 or len(self.value) > 80 else "line"

    @property
    def text(self) -> str:
        """What the field holds until someone types in it."""
        return str(self.value).replace("\r\n", "\n") if self.kind in ("line", "lines") else as_json(self.value)

    def read(self, typed: str) -> Any:
        typed = typed.replace("\r\n", "\n")  # as a browser posts every line break
        if typed == self.text:
            return self.value
        if self.kind in ("line", "lines"):
            return typed.replace("\n", self._line_break)
        if self.kind == "number":
            return self._number(typed.strip())
        if self.kind == "boolean" and typed not in ("true", "false"):
            raise Mistyped(self.name, f"{self.label} must be true or false.")
        try:
            [value] = parse_object(f'{{"": [{typed}]}}'.encode())[""]
        except (Refused, ValueError):
            raise Mistyped(self.name, f'{self.label} must be JSON, such as "text in quotes" or null.') from None
        if isinstance(self.value, str) and not isinstance(value, str):
            raise Mistyped(self.name, f"{self.label} must be text in double quotes.")
        return value

    @property
    def _line_break(self) -> str:
        return "\r\n" if "\r\n" in self.value else "\n"

    def _number(self, typed: str) -> int | float:
        if not _NUMBER.fullmatch(typed):
            example = "such as 1250 or 12.5, with no commas, spaces, signs of currency or zeros in front"
            raise Mistyped(self.name, f"{self.label} must be a number, {example}.")
        exact, was_whole = Decimal(typed), isinstance(self.value, int)
        if was_whole and _MAY_BE_THOUSANDS.fullmatch(typed):
            problem = f"{self.label} could be read in two ways. Leave the point out, or add a zero if it is a fraction."
            raise Mistyped(self.name, problem)
        if was_whole and exact == int(exact):
            return int(exact)
        if not math.isfinite(number := float(typed)) or Decimal(repr(number)) != exact:
            raise Mistyped(self.name, f"{self.label} has more digits than can be kept exactly.")
        return number


@dataclass(frozen=True, slots=True)
class Change:
    """`before` and `after` each hold the value, or nothing if there was or is none."""

    label: str
    before: tuple[Any, ...]
    after: tuple[Any, ...]


def fields_of(args: JsonObject) -> list[Field]:
    first = itertools.islice(_values_in(args), MOST_FIELDS + 1)
    return [Field(f"field-{at}", path, value) for at, (path, value) in enumerate(first) if path]


def edited(args: JsonObject, form: Mapping[str, str]) -> JsonObject | None:
    """The arguments as the form has them, or None if its fields and its box of JSON change nothing."""
    new = copy.deepcopy(args)
    for field in fields_of(args):
        if field.name in form:
            holder: Any = new
            for step in field.path[:-1]:
                holder = holder[step]
            holder[field.path[-1]] = field.read(form[field.name])
    in_fields = new if _differ(args, new) else None
    if "args" not in form or digest_of(form["args"]) == form.get("unedited"):
        return in_fields
    if in_fields is not None:
        raise Mistyped("args", "Both the fields and the JSON were changed. Undo one of them.")
    try:
        return parse_object(form["args"].encode())
    except Refused as fault:
        raise Mistyped("args", str(fault).replace("The body", "The edit")) from None


def changes(before: Any, after: Any, path: Path = ()) -> Iterator[Change]:
    if isinstance(before, list) and isinstance(after, list):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if not (isinstance(before, dict) and isinstance(after, dict)):
        if _differ(before, after):
            yield Change(label_of(path), (before,), (after,))
        return
    for step in before | after:
        if step in before and step in after:
            yield from changes(before[step], after[step], (*path, step))
        else:
            old, new = (((side[step],) if step in side else ()) for side in (before, after))
            yield Change(label_of((*path, step)), old, new)


def label_of(path: Path) -> str:
    """Such as `lines[0].amount`. Any but a plain name is quoted, so that it cannot pass for another."""
    steps = (f"[{s}]" if isinstance(s, int) else f".{s if s.isidentifier() else as_json(s)}" for s in path)
    return "".join(steps).removeprefix(".")


def as_json(value: object, indent: int | None = None) -> str:
    """JSON that keeps its accents, and has an escape for each character that is hidden."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return re.sub(r"[^\n -~]", lambda it: it[0] if visible(it[0]) == it[0] else json.dumps(it[0])[1:-1], text)


def digest_of(text: str) -> str:
    """Tells whether the box of JSON came back as it was sent."""
    return hashlib.sha256(text.replace("\r\n", "\n").encode()).hexdigest()[:32]


def _differ(one: object, other: object) -> bool:
    """To Python, 1 is equal to 1.0 and to True."""
    return json.dumps(one, sort_keys=True) != json.dumps(other, sort_keys=True)


def _values_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if value and isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values_in(item, (*path, step))
    else:
        yield path, value
