"""A message as text for chat or mail, in which an agent's words cannot mention anyone or become a link."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from ..plain_text import visible
from ..protocol.values import JsonObject
from .messages import Message

_MOST_CHARACTERS = 200
_MOST_ARGUMENTS = 8
_TITLES = {
    "approval.requested": "Approval needed for request {approval_id}",
    "approval.voted": "Request {approval_id} got a yes, and still waits",
    "approval.decided": "Request {approval_id}: {decision}",
    "freeze.added": "Freeze {freeze_id} was added",
    "freeze.lifted": "Freeze {freeze_id} was lifted",
}
_LABELS = {"identity": "Agent", "agent": "Agent", "tool": "Tool", "rule_id": "Rule", "by": "By", "reason": "Reason"}

# Every markup's links and mentions need one of these, so look-alikes take their places.
_BRACKETS = str.maketrans("<>[]`\\\u3002", "\u2039\u203a\u27e6\u27e7'\u29f5.")
_LIVE = re.compile(
    r"""
      (?P<number> (?<![\w.]) \d+\.\d+ (?![\w.]*\w) | (?<=\d):(?=\d) )  # 12.50 and 09:30 are no addresses
    | @
    | \.(?=[^\s.,"')}])  # a host or an IP address, which clients link without a scheme
    | :(?=\S)            # a scheme, or the name of an emoji
    | /(?=/)
    | [#~&](?=[\w#])     # a channel, or an HTML entity
    """,
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Notice:
    """`title` and `link` hold none of an agent's words, and each of `lines` starts with ours."""

    title: str
    link: str | None
    lines: list[str]


def notice_of(message: Message, public_url: str | None) -> Notice:
    data = message.data
    lines = [f"{label}: {inert(data[name])}" for name, label in _LABELS.items() if data.get(name)]
    if "freeze_id" in data:
        lines += [f"Context: {inert(', '.join(data['context']))}"] if data["context"] else []
        lines += [] if data["agent"] or data["tool"] or data["context"] else ["Covers: every agent"]
    if data.get("expires_at"):
        lines.append(f"Expires: {data['expires_at'][:19].replace('T', ' ')} UTC")
    if data.get("edited"):
        lines.append("Edited: the arguments were changed, and earlier votes are void")
    link = public_url and public_url + _page(message)
    return Notice(_TITLES[message.type].format_map(data), link, [*lines, *_arguments(data)])


def inert(value: object) -> str:
    """One short line, defanged the way that security reports do it: `https(:)(/)/example(.)com`, `(at)everyone`."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # Clients take a full-width dot or at sign for the plain one.
    text = unicodedata.normalize("NFKC", text[: _MOST_CHARACTERS + 1])
    shown = _LIVE.sub(_defanged, visible(text[:_MOST_CHARACTERS].translate(_BRACKETS)))
    return shown + (" (cut short)" if len(text) > _MOST_CHARACTERS else "")


def _defanged(found: re.Match[str]) -> str:
    return found["number"] or f"({found[0].replace('@', 'at')})"


def _arguments(data: JsonObject) -> Iterator[str]:
    given = data.get("input")
    if data.get("input_omitted"):
        yield "Input: too long to show here"
    elif isinstance(given, dict):
        yield from (f"Argument {inert(name)}: {inert(given[name])}" for name in list(given)[:_MOST_ARGUMENTS])
        if len(given) > _MOST_ARGUMENTS:
            yield f"Arguments not shown: {len(given) - _MOST_ARGUMENTS}"
    elif given:
        yield f"Input: {inert(given)}"


def _page(message: Message) -> str:
    data = message.data
    return f"/requests/{data['approval_id']}" if message.type.startswith("approval.") else "/"
