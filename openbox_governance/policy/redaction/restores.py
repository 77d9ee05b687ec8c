"""`restore` and `keep`: which masks can be reversed, where, and for how long."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..document import Node
from ..errors import Location, quote
from ..scalars import duration
from ..tools import ToolPattern, Tools, read_patterns
from .redactor import Detector, Redactor

DEFAULT_KEEP_SECONDS = 7 * 86400.0
# Only what is masked on its way to the model is given a placeholder of its own.
ISSUING_PLACES = ("prompt", "tool_result")
_EXAMPLE = "{tool: send_email, args: [to]}"


@dataclass(frozen=True, slots=True)
class Target:
    """One item of `restore`. With no `tools` it is the reply, and with no `args` it is every argument."""

    tools: tuple[ToolPattern, ...]
    args: frozenset[str]
    place: Location

    def __str__(self) -> str:
        tools = ", ".join(pattern.text for pattern in self.tools)
        return f"{', '.join(sorted(self.args)) or 'every argument'} of {tools}" if tools else "the reply"


@dataclass(frozen=True, slots=True)
class Restore:
    """An entry of `redact` that has `restore`."""

    kinds: tuple[Detector, ...]
    targets: tuple[Target, ...]
    keep: float
    place: Location


@dataclass(frozen=True, slots=True)
class _File:
    entries: tuple[Restore, ...]
    tools: Tools
    # The kinds that it keeps from a model, a tool or a reader, and not just from the record.
    hidden: tuple[Detector, ...]

    def restored(self, is_named: Callable[[Tools, Target], bool]) -> set[str]:
        named = (entry for entry in self.entries if any(is_named(self.tools, each) for each in entry.targets))
        return {kind.label for entry in named for kind in entry.kinds}


class Restores:
    """Where each kind comes back. Kinds go by their labels. Among files, each that hides a kind must restore it."""

    def __init__(self, files: Sequence[_File]) -> None:
        self._files = files
        self.entries = tuple(entry for file in files for entry in file.entries)
        self.targets = tuple(target for entry in self.entries for target in entry.targets)
        self.tools = tuple(pattern for target in self.targets for pattern in target.tools)
        self.labels = self._agreed(lambda tools, target: True)
        self.in_reply = self._agreed(lambda tools, target: not target.tools)
        self.keep = min((entry.keep for entry in self.entries), default=0.0)
        # An agent's own pattern must not claim, and so restore, what the base hides under another kind.
        self.outranking = Redactor(files[0].hidden) if len(files) > 1 and files[0].hidden else None

    @classmethod
    def of_file(cls, entries: Iterable[Restore], tools: Tools, redactors: Mapping[str, Redactor]) -> "Restores":
        hidden = (kind for place, redactor in redactors.items() if place != "record" for kind in redactor.kinds)
        return cls([_File(tuple(entries), tools, tuple(dict.fromkeys(hidden)))])

    def with_file(self, own: "Restores") -> "Restores":
        return Restores([*self._files, *own._files])

    def __bool__(self) -> bool:
        return bool(self.labels)

    def in_argument(self, tool: str, argument: str | None) -> frozenset[str]:
        """None stands for any argument of the tool."""

        def is_named(tools: Tools, target: Target) -> bool:
            is_argument = argument is None or not target.args or argument in target.args
            return is_argument and tools.selects(target.tools, tool)

        return self._agreed(is_named)

    def _agreed(self, is_named: Callable[[Tools, Target], bool]) -> frozenset[str]:
        restored = [file.restored(is_named) for file in self._files]
        kept = [{kind.label for kind in file.hidden} - own for file, own in zip(self._files, restored, strict=True)]
        return frozenset().union(*restored).difference(*kept)


def _require_issuing(entry: Restore, redactors: Mapping[str, Redactor]) -> None:
    """Raise if nothing could ever be restored."""
    masked = {place: redactor.kinds for place, redactor in redactors.items()}
    issued = {kind.label for place in ISSUING_PLACES for kind in masked.get(place, ())}
    for kind in entry.kinds:
        if kind.label not in issued:
            raise entry.place.error(
                f'"restore" has nothing to put back, because {quote(kind.name)} is never masked on its way to the '
                'model. Add prompt or tool_result to "in".'
            )
        if twin := next((each for each in masked["record"] if re.fullmatch(rf"{kind.label}_\d+", each.label)), None):
            raise entry.place.error(
                f"the placeholder of {quote(twin.name)} would read as one of {quote(kind.name)}. Give it another name."
            )


def read_restore(fields: dict[str, Node], kinds: Sequence[Detector], redactors: Mapping[str, Redactor]) -> Restore:
    """From the fields of an entry of `redact` that has `restore` or `keep`."""
    if "restore" not in fields:
        raise fields["keep"].place.error(
            '"keep" has no use, because a mask with no "restore" keeps no value. Remove it, or add "restore".'
        )
    keep = duration(fields["keep"], '"keep"') if "keep" in fields else DEFAULT_KEEP_SECONDS
    targets = tuple(map(_target, fields["restore"].one_or_more('"restore"')))
    entry = Restore(tuple(kinds), targets, keep, fields["restore"].place)
    _require_issuing(entry, redactors)
    return entry


def _target(node: Node) -> Target:
    if not isinstance(node.value, dict):
        if (word := node.text('an item of "restore"')).lower() == "reply":
            return Target((), frozenset(), node.place)
        raise node.place.error(f'"restore" cannot be {quote(word)}. Use reply, or name a tool, as in {_EXAMPLE}.')
    what = 'an item of "restore"'
    fields = node.fields(what, ("tool", "args"))
    node.require(what, tool="send_email")
    names = [item.text('"args"') for item in fields["args"].one_or_more('"args"')] if "args" in fields else []
    for name in names:
        if "," in name or "*" in name or name.startswith("args."):
            raise fields["args"].place.error(
                f'"args" cannot be {quote(name)}. List the plain names of the arguments, as in [to, cc], '
                'or leave "args" out for all of them.'
            )
    return Target(read_patterns(fields["tool"], f'"tool" of {what}'), frozenset(names), node.place)
