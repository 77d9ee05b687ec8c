"""Whatever bash and dash start or write, we saw it or marked it unknown.

SHELL_SCRIPTS sets how many scripts are made, each with a mutated copy, and SHELL_SEED the first seed. Run with `-s` to
see the figures.
"""

import contextlib
import os
import shutil
import signal
import subprocess
from collections import Counter

from openbox_governance.operations.shell import effects_of
from tests import needs

from .scripts import PROGRAMS, WRAPPERS, Scripts

COUNT, FIRST = int(os.environ.get("SHELL_SCRIPTS", "120")), int(os.environ.get("SHELL_SEED", "0"))
STAND_IN = """#!/bin/sh
printf '%s\\0' "${{0##*/}}" "$@" > {log}/$$
[ "${{0##*/}}" != no ]
"""
LOCKS = ("lock", "shared")  # `flock` makes these itself


class Scratch:
    def __init__(self, root):
        self.bin, self.log, self.work = root / "bin", root / "log", root / "work"
        self.bin.mkdir()
        for name in PROGRAMS:
            (self.bin / name).write_text(STAND_IN.format(log=self.log))
            (self.bin / name).chmod(0o755)
        for name in WRAPPERS:
            (self.bin / name).symlink_to(needs.program(name, "Linux shell tools"))

    def reset(self):
        for folder in (self.log, self.work):
            shutil.rmtree(folder, ignore_errors=True)
        self.log.mkdir()
        for folder in (self.work, self.work / "d", self.work / "d" / "d"):
            folder.mkdir()
            (folder / "f0").touch()
        (self.work / "link").symlink_to("d/d")
        (self.work / "to_f").symlink_to("d/f5")

    def files(self):
        found = (os.path.join(folder, name) for folder, _, names in os.walk(self.work) for name in names)
        return {path for path in found if not os.path.islink(path)}

    def run(self, shell, script):
        """The stand-ins that were started, and the files that were made."""
        before = self.files()
        env = {"PATH": str(self.bin), "HOME": str(self.work), "SHELL": str(self.bin / "sh"), "LC_ALL": "C.UTF-8"}
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [self.bin / "timeout", "-s", "KILL", "2", self.bin / shell, "-c", script]
        with subprocess.Popen(command, cwd=self.work, env=env, start_new_session=True, **options) as process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=3)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        started = [os.fsdecode(path.read_bytes()).split("\0")[:-1] for path in self.log.iterdir()]
        return [words for words in started if words], self.files() - before


def disagreements(scratch, shell, script, tally, kind):
    scratch.reset()
    effects = effects_of(shell, ["-c", script], [str(scratch.work)])
    written = {path and os.path.realpath(path) for operation, path in effects.files if operation == "write"}
    tally[kind] += 1
    if (None, None) in effects.commands and None in written:
        return []
    started, made = scratch.run(shell, script)
    tally[f"{kind}, read"] += 1
    tally["commands"] += len(started)
    tally["commands, with arguments"] += sum((name, args) in effects.commands for name, *args in started)
    tally["files"] += len(made)
    tally["files, by path"] += len(made & written)
    # `flock` makes the file that it is given, which a mutation may have renamed.
    is_open = None in written or (kind == "mutated" and any(name == "flock" for name, _ in effects.commands))
    return [
        *(words for words in started if not any(effects.commands.count((words[0], a)) for a in (words[1:], None))),
        *(path for path in made - written if not is_open and os.path.basename(path) not in LOCKS),
    ]


def test_what_real_shells_start_and_write_was_seen_or_marked_unknown(tmp_path):
    scratch, tally, missed = Scratch(tmp_path.resolve()), Counter(), []
    for seed in range(FIRST, FIRST + COUNT):
        scripts = Scripts(seed)
        valid = scripts.script()
        for kind, script in (("valid", valid), ("mutated", scripts.mutated(valid))):
            for shell in ("bash", "dash"):
                if found := disagreements(scratch, shell, script, tally, kind):
                    missed.append((seed, shell, script, found))
    unknown = {kind: f"{1 - tally[f'{kind}, read'] / tally[kind]:.1%} unknown" for kind in ("valid", "mutated")}
    print(unknown, dict(tally), *sorted(missed, key=lambda miss: len(miss[2]))[:15], sep="\n")
    assert not missed
    # Calling everything unknown would pass the check above.
    assert tally["valid, read"] > 0.75 * tally["valid"]
    assert tally["mutated, read"] > 0.4 * tally["mutated"]
    assert tally["commands, with arguments"] > 0.65 * tally["commands"] > COUNT
    assert tally["files, by path"] > 0.8 * tally["files"] > COUNT / 2
