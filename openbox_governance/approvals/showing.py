"""A request as text for a person."""

import json
from collections.abc import Iterator
from typing import Any

from ..plain_text import visible
from .views import Approval, AskingRule

# Lines fit a common terminal, so that wrapping cannot start a line with an agent's text.
_WIDTH = 78
_NAME_WIDTH = 30
# A long object or list of up to this many items gets a line for each.
_MOST_PARTS = 12


def render(request: Approval) -> str:
    """Everything in full. Long text comes first, so that the last lines always hold every argument."""
    above: list[str] = []

    def line(name: str, text: str) -> str:
        whole = f"  {name}: {text}"
        if _fits(whole):
            return whole
        above.extend(_block(f"{name}: {text}"))
        start, rest = f"  {_cut(name, _NAME_WIDTH)}: ", f" ({len(text):,} long, above)"
        return start + _cut(text, _WIDTH - _NAME_WIDTH - 4 - len(rest)) + rest

    who = {"Identity": request.identity, "Agent": request.agent_name}
    about = {**who, "Run": request.run_id, "Rule": request.rule_id, "Reason": request.reason}
    lines = [line(name, visible(text)) for name, text in about.items() if text]
    lines += [line(name, _json(value)) for name, value in _background(request)]
    lines += [line("Origin", visible(origin)) for origin in request.origins]
    lines += [line("Needs", visible(standing(rule))) for rule in request.rules if _is_worth_a_line(request)]
    if request.original_args is not None:
        lines.append(line("Edited", visible(f"by {request.votes[0].by}; approve with --revision {request.revision}")))
        lines.append(line("Before", _json(request.original_args)))
    lines.append(line("Expires", f"{request.expires_at:%Y-%m-%d %H:%M:%S} UTC"))
    lines.append(line("Tool", visible(request.tool)))
    if request.event != "tool":
        lines.append(line("Asks about", visible(request.event)))
    lines.append(f"  Arguments ({len(request.args)})")
    for name, value in request.args.items():
        lines += [line(f"  {path}", text) for path, text in _parts(_name(name), value)]
    return "\n".join([f"Request {visible(request.id)}", *above, *lines])


def standing(rule: AskingRule) -> str:
    """Where one rule stands, such as: large-payment: 2 from finance; approved by maria; waits for 1 of omar, li."""
    needs = f"{rule.rule_id}: {rule.count} from {' or '.join(rule.groups) or 'any approvers'}"
    voted = f"; approved by {', '.join(rule.approved_by)}" if rule.approved_by else ""
    among = f" of {', '.join(rule.may_approve)}" if rule.may_approve else ""
    return needs + voted + (f"; waits for {rule.still_needed}{among}" if rule.still_needed else "")


def still_needed(request: Approval) -> str:
    """What to tell someone whose yes was not the last."""
    waits = [visible(standing(rule)) for rule in request.rules if rule.still_needed]
    return "\n  ".join([f"Your yes is counted, and request {visible(request.id)} still waits.", *waits])


def _is_worth_a_line(request: Approval) -> bool:
    return len(request.rules) > 1 or any(rule.groups or rule.count > 1 for rule in request.rules)


def _background(request: Approval) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in (("Prompt", request.prompt), ("Context", request.context)) if value]


def _parts(path: str, value: Any, depth: int = 0) -> Iterator[tuple[str, str]]:
    text = _json(value)
    can_split = isinstance(value, dict | list) and 0 < len(value) <= _MOST_PARTS and depth < 2
    if not can_split or _fits(f"    {path}: {text}"):
        yield path, text
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _parts(f"{path}.{_name(name)}", item, depth + 1)
    else:
        for index, item in enumerate(value):
            yield from _parts(f"{path}[{index}]", item, depth + 1)


def _name(name: str) -> str:
    """Any but a plain name is quoted and escaped, so that it cannot pass for another."""
    return name if name.isascii() and name.isidentifier() else visible(json.dumps(name))


def _json(value: Any) -> str:
    return visible(json.dumps(value, ensure_ascii=False))


def _block(text: str) -> list[str]:
    lines, rest = [], text.lstrip()
    at = 0
    while at < len(rest):
        piece = _start(rest[at : at + _WIDTH], _WIDTH - 4)
        lines.append(f"  {'|' if at else '+'} {piece}")
        at += len(piece)
    return lines


def _fits(text: str) -> bool:
    return _start(text, _WIDTH) == text


def _cut(text: str, width: int) -> str:
    return text if _start(text, width) == text else _start(text, width - 3) + "..."


def _start(text: str, width: int) -> str:
    """As much as surely fits. Terminals disagree about widths, so all but ASCII counts as two columns."""
    for index, char in enumerate(text):
        width -= 1 if char.isascii() else 2
        if width < 0:
            return text[:index]
    return text
