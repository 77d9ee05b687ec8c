"""Each tutorial is followed as a reader would follow it, from its first numbered step.

A block whose first line is `# NAME.EXT` is saved, an `sh` block is typed, and a `text` block is all that the terminal
prints next, with `…` for the rest of a line. The prose says which terminal is meant, as in "the second terminal", and
at the end where to "press Ctrl-C".
"""

import contextlib
import importlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.test_docs import FENCE, ROOT, read

TUTORIALS = ROOT / "docs/guide/tutorials"
# What differs from one reader to the next: keys, ids, dates, times and durations.
VARYING = re.compile(r"obx_\w+|\b[0-9a-f]{8}[0-9a-f-]*\b|\d{4}-\d\d-\d\d[ T][\d:,.]+Z?|, [\d.]+ m?s(?=\))")
# What a page has the reader copy from earlier output.
COPIED = {"ID": r"Request ([0-9a-f]{16})", "AGENT_KEY": r"Made the agent key .*\n(\S+)"}


class Terminal:
    """A shell that stops at the first command that fails."""

    def __init__(self, home, name):
        self._screen, self._folder, self._checked = home / f".{name}.screen", home / f".{name}.folder", 0
        self._folder.write_text(str(home))
        path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        environment = {"HOME": str(home), "PATH": path, "PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"}
        with self._screen.open("w") as screen:
            streams = {"stdin": subprocess.PIPE, "stdout": screen, "stderr": screen}
            self._shell = subprocess.Popen(["sh", "-e"], cwd=home, env=environment, start_new_session=True, **streams)

    def screen(self):
        return self._screen.read_text(encoding="utf-8", errors="replace")

    def folder(self):
        """Wait for the prompt, and give the working directory."""
        self._until(lambda: self._folder.read_text())
        assert self.screen()[self._checked :] == "", "The page does not show this output."
        return Path(self._folder.read_text().strip())

    def type(self, commands):
        self._folder.write_text("")
        self._shell.stdin.write(f"{commands}pwd > ~/{self._folder.name}\n".encode())
        self._shell.stdin.flush()

    def expect(self, shown):
        def printed():
            return self.screen()[self._checked :]

        self._until(lambda: printed().count("\n") >= shown.count("\n") or self._folder.read_text())
        found, pattern = printed(), re.escape(VARYING.sub("*", shown)).replace("…", ".*")
        assert re.fullmatch(pattern, VARYING.sub("*", found)), f"The page shows:\n{shown}\nA reader gets:\n{found}"
        self._checked += len(found)

    def interrupt(self):
        os.killpg(self._shell.pid, signal.SIGINT)
        self._shell.wait(60)

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()

    def _until(self, is_true):
        deadline = time.monotonic() + 60
        while not is_true():
            assert self._shell.poll() is None, f"A command failed:\n{self.screen()}"
            assert time.monotonic() < deadline, f"Still waiting, after:\n{self.screen()}"
            time.sleep(0.01)


def follow(page, home):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        steps = page[page.index("\n## 1. ") :].replace("8787", str(spare.getsockname()[1]))
    parts = FENCE.split(steps.replace("/home/you", str(home)))
    with contextlib.ExitStack() as stack:
        terminals, name = {}, "first"
        for prose, language, body in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
            name = [name, *re.findall(r"(first|second|third)\s+terminal", prose)][-1]
            if name not in terminals:
                terminals[name] = stack.enter_context(contextlib.closing(Terminal(home, name)))
            if language == "sh":
                terminals[name].folder()
                screens = "".join(each.screen() for each in terminals.values())
                for word, pattern in COPIED.items():
                    if found := re.findall(pattern, screens):
                        body = re.sub(rf"\b{word}\b", found[-1], body)
                terminals[name].type(body)
            elif language == "text":
                terminals[name].expect(body)
            else:
                (terminals[name].folder() / re.match(r"# (\w+\.\w+)\n", body)[1]).write_text(body, encoding="utf-8")
        for name in re.findall(r"press Ctrl-C in the (\w+) terminal", parts[-1]):
            terminals.pop(name).interrupt()
        for terminal in terminals.values():
            terminal.folder()


@pytest.mark.parametrize("page", sorted(TUTORIALS.glob("*.md")), ids=lambda page: page.stem)
def test_a_reader_gets_what_the_tutorial_shows(page, tmp_path):
    follow(read(page), tmp_path.resolve())


@pytest.mark.parametrize(
    ("commands", "complaint"),
    [("echo two", "two"), ("echo one; echo more", "more"), ("echo one; false", "A command failed")],
)
def test_a_tutorial_that_is_wrong_fails(commands, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        follow(f"\n## 1. Try\n```sh\n{commands}\n```\n```text\none\n```\n", tmp_path)


def test_each_runtimes_line_uses_a_name_that_its_adapter_exports():
    rows = re.findall(r"`from (\S+) import (\w+)` \| `(.+)`", read(TUTORIALS / "your-agent.md"))
    assert rows
    for module, name, line in rows:
        assert callable(getattr(importlib.import_module(module), name))
        assert f"{name}(" in line
