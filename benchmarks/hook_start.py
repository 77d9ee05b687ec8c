"""How long `openbox-governance hook` takes for one event under the `coding` starter, against `python -c pass`.

    python benchmarks/hook_start.py [ROUNDS]

Both are timed in turn in each round, with bytecode cached as it is after an install. The target is 25 times.
"""

import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 25
COMMAND = [sys.executable, "-m", "openbox_governance"]
HOOK = [*COMMAND, "hook", "--format", "claude-code"]


def events(folder, number):
    """Each is allowed."""
    bash = {"tool_name": "Bash", "tool_use_id": f"b{number}", "tool_input": {"command": "git status && pytest -q"}}
    write = {"tool_name": "Write", "tool_use_id": f"w{number}", "tool_input": {"file_path": "a.py", "content": "x\n"}}
    output = {"stdout": "tests/test_app.py::test_it PASSED\n" * 100, "stderr": ""}
    named = {
        "prompt": {"hook_event_name": "UserPromptSubmit", "prompt": "Fix the failing test."},
        "shell call": {"hook_event_name": "PreToolUse", **bash},
        "its result": {"hook_event_name": "PostToolUse", **bash, "tool_response": output},
        "file call": {"hook_event_name": "PreToolUse", **write},
    }
    return {name: json.dumps(event | {"session_id": "s", "cwd": folder}) for name, event in named.items()}


def timed(command, folder, env, given=""):
    """Seconds on the clock, and of the processor."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, input=given, cwd=folder, env=env, capture_output=True, text=True, check=True)
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.stdout == ("{}\n" if given else ""), done.stdout
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(title, folder, env, rounds):
    times = {}
    for number in range(rounds + 1):
        for name, event in events(folder, number).items():
            pair = timed([sys.executable, "-c", "pass"], folder, env), timed(HOOK, folder, env, event)
            if number:  # the first round writes the bytecode
                times.setdefault("python -c pass", []).append(pair[0])
                times.setdefault(name, []).append(pair[1])
    medians = {name: [statistics.median(part) for part in zip(*each, strict=True)] for name, each in times.items()}
    base = medians["python -c pass"]
    print(title)
    for name, (clock, processor) in medians.items():
        ratios = f"{clock / base[0]:5.1f} times, {processor / base[1]:5.1f} by processor time"
        print(f"  {name:15} {clock * 1000:5.0f} ms  {ratios}{'  MISSED' if clock / base[0] > TARGET else ''}")
    return all(clock / base[0] <= TARGET for clock, _ in medians.values())


def main(rounds):
    with tempfile.TemporaryDirectory() as folder:
        env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBOX_")}
        env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": env.get("PYTHONPYCACHEPREFIX", f"{folder}/pyc")}

        def command(*words):
            return subprocess.check_output([*COMMAND, *words], cwd=folder, env=env, text=True, stderr=subprocess.STDOUT)

        command("init", "--starter", "coding")
        is_met = measure("With a local policy", folder, env, rounds)
        key = re.search(r"obx_\w+", command("keys", "create", "bench", "--role", "agent", "--store", "team.db"))[0]
        log = Path(folder, "log")
        serve = [*COMMAND, "serve", "--policy", "openbox.yaml", "--store", "team.db", "--port", "0"]
        with log.open("w") as out, subprocess.Popen(serve, cwd=folder, env=env, stdout=out, stderr=out) as server:
            try:
                while not (url := re.search(r"http://127\.0\.0\.1:\d+(?=\D)", log.read_text())):
                    assert server.poll() is None, log.read_text()
                    time.sleep(0.1)
                env |= {"OPENBOX_API_URL": url[0], "OPENBOX_API_KEY": key}
                return measure("With a server", folder, env, rounds) and is_met
            finally:
                server.terminate()


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 20))
