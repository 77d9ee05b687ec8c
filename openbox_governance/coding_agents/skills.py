"""The commands that Claude Code runs while it loads a skill, for which it calls no hook."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_COMMAND = re.compile(r"```!\s*(.*?)```|!`([^`]+)`", re.DOTALL)
_ARGUMENT = re.compile(r"\$(ARGUMENTS(\[\d+\])?|\d+)")


def commands_of(skill: str, arguments: str, cwd: str) -> list[str]:
    """Those of each skill or custom command of this name, in the project, above it, or in the user's own folder."""
    name = skill.strip().removeprefix("/").rpartition(":")[2]
    texts = (text for folder in sorted(_folders(cwd)) for text in _texts(folder, name))
    written = [block or inline for text in texts for block, inline in _COMMAND.findall(text)]
    # The arguments are pasted in as text, so they can be commands themselves.
    filled = [_ARGUMENT.sub(lambda _: arguments, command) for command in written] if arguments else []
    return [command for command in dict.fromkeys([*written, *filled]) if command.strip()]


def _folders(cwd: str) -> set[Path]:
    own = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    starts = [Path(each) for each in (cwd, os.environ.get("CLAUDE_PROJECT_DIR")) if each]
    return {Path(own), *(folder / ".claude" for start in starts for folder in (start, *start.parents))}


def _texts(folder: Path, name: str) -> Iterator[str]:
    is_named = re.compile(rf"^name:\s*[\"']?{re.escape(name)}[\"']?\s*$", re.MULTILINE | re.IGNORECASE)
    for path in sorted([*folder.glob("skills/*/*.[mM][dD]"), *folder.glob("commands/**/*.md")]):
        is_skill = path.name.lower() == "skill.md"
        if path.is_file() and (is_skill or path.is_relative_to(folder / "commands")):
            text = path.read_text("utf-8", "replace")
            if (path.parent.name if is_skill else path.stem).lower() == name.lower() or is_named.search(text):
                yield text
