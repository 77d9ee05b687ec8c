"""A coding agent's settings file, which is the user's: it is changed only in its hooks, and keeps its layout."""

import json
import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

from openbox_core.errors import OpenBoxConfigError

from ..protocol.values import JsonObject

_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|(//|/\*)')


class SettingsFile:
    """All three agents keep `{"hooks": {EVENT: [{"matcher": …, "hooks": [HANDLER, …]}, …]}}`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = self._read()
        self.settings = self._parse()

    def set_handlers(self, wanted: Mapping[str, JsonObject], is_ours: Callable[[JsonObject], bool]) -> bool:
        """Make these, by event, our only handlers. Returns whether the file had to change."""
        before, after = self._groups(), {}
        for event in {**before, **wanted}:
            groups = before.get(event, [])
            own = [{"hooks": [wanted[event]]}] if event in wanted else []
            others = _without(groups, is_ours)
            # One that is already right stays where it is, since Codex has a changed hook reviewed again.
            if own and [group for group in groups if group not in others] == own:
                after[event] = groups
            elif others or own or not groups:
                after[event] = others + own
        if after == before:
            return False
        self.settings["hooks"] = after
        if not after:
            del self.settings["hooks"]
        self._write()
        return True

    def _read(self) -> str:
        try:
            raw = self.path.read_bytes()
            return raw.decode(json.detect_encoding(raw))
        except FileNotFoundError:
            return ""
        except OSError as fault:
            self._refuse(f"cannot be read: {fault.strerror}.")
        except UnicodeDecodeError as fault:
            line = raw.count(b"\n", 0, fault.start) + 1
            self._refuse(f"is not UTF-8 at line {line}. Save it as UTF-8.")

    def _parse(self) -> JsonObject:
        try:
            settings = json.loads(self._text.rstrip() or "{}", object_pairs_hook=self._without_repeats)
        except json.JSONDecodeError as fault:
            self._refuse(_explain(fault))
        except (RecursionError, ValueError):
            self._refuse("is nested too deeply, or holds a number that is too long.")
        if not isinstance(settings, dict):
            self._refuse("must hold one JSON object, in { and }.")
        return settings

    def _without_repeats(self, pairs: list[tuple[str, object]]) -> JsonObject:
        found: JsonObject = {}
        for name, value in pairs:
            if name in found:
                self._refuse(f'has "{name}" twice in one object, and one would be lost. Merge the two.')
            found[name] = value
        return found

    def _groups(self) -> dict[str, list[JsonObject]]:
        hooks = self.settings.get("hooks")
        if not isinstance(hooks, dict | None):
            self._refuse('has a "hooks" that is not an object, with a list for each event.')
        for event, groups in (hooks or {}).items():
            if not isinstance(groups, list):
                self._refuse(f'has a "hooks.{event}" that is not a list, such as [{{"hooks": [...]}}].')
        return hooks or {}

    def _write(self) -> None:
        indent = re.search(r'^([ \t]+)"', self._text, re.MULTILINE)
        text = json.dumps(self.settings, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
        target = Path(os.path.realpath(self.path))  # a link into someone's dotfiles stays a link
        # A running agent reloads the file, and half of one would switch every hook off.
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            target.parent.mkdir(exist_ok=True)
            draft.touch(0o600 if target.exists() else 0o666)
            draft.write_text(text, "utf-8", "backslashreplace", "\r\n" if "\r\n" in self._text else "\n")
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        except OSError as fault:
            if draft.exists():
                draft.unlink()
            self._refuse(f"cannot be written: {fault.strerror}.")

    def _refuse(self, why: str) -> NoReturn:
        raise OpenBoxConfigError(f"{self.path} {why} Nothing was changed.") from None


def _without(groups: list[JsonObject], is_ours: Callable[[JsonObject], bool]) -> list[JsonObject]:
    """A group that held only our handlers goes with them. Whatever we do not understand stays."""
    kept = []
    for group in groups:
        handlers = group.get("hooks") if isinstance(group, dict) else None
        if not isinstance(handlers, list) or not handlers:
            kept.append(group)
        elif others := [each for each in handlers if not (isinstance(each, dict) and is_ours(each))]:
            kept.append(group | {"hooks": others})
    return kept


def _explain(fault: json.JSONDecodeError) -> str:
    text, at = fault.doc, fault.pos
    if any(found[1] and found.start() == at for found in _STRING_OR_COMMENT.finditer(text)):
        return (
            f"has a comment at line {fault.lineno}, which would be lost. "
            "Take the comments out, or add the hooks yourself from `hook install --print`."
        )
    if (text.startswith(("}", "]"), at) and text[:at].rstrip().endswith(",")) or "trailing comma" in fault.msg:
        cause = "There is a comma after the last item"
    elif text.startswith("```", at):
        cause = "Take out the ``` lines that were pasted with it"
    elif not text[at : at + 1].isascii():
        cause = f"It has the character U+{ord(text[at]):04X}, where JSON needs a plain quote, space or sign"
    else:
        cause = fault.msg.removesuffix(" at").removesuffix(" starting")
    return f"is not JSON at line {fault.lineno}, column {fault.colno}. {cause}."
