"""A decision with 10 rules, here and in another checkout: `python benchmarks/conditions.py OTHER_CHECKOUT`.

The two take turns in fresh processes. Processor time is measured, so other work on the machine matters little. The
environment must hold the dependencies of both.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TURNS = 15
DECISIONS = 2000
# None of them matches, so every one is evaluated.
CONDITIONS = [
    "args.amount > 100",
    'args.currency != "EUR"',
    '!args.to.endsWith("@example.com")',
    'has(args.cc) && args.cc != null && args.cc != ""',
    'args.body.matches("(?i)://|www[.]")',
    "args.items.exists(item, item.count * item.price > 500)",
    '!(context.role in ["support", "billing", "admin"])',
    "size(args.body) > 2000 || run.tool_calls >= 50",
    'args.body.lowerAscii().contains("password")',
    'duration(args.delay) > duration("24h")',
]
VALUES = {
    "tool": "refund",
    "context": {"role": "billing"},
    "run": {"tool_calls": 3},
    "args": {
        "amount": 42.5,
        "currency": "EUR",
        "to": "kim@example.com",
        "body": "Your refund is on its way. " * 10,
        "items": [{"count": count, "price": 9.5} for count in (1, 2, 3)],
        "delay": "90m",
    },
}


def measure():
    started = time.process_time()
    from openbox_governance.policy import Action, load_policy

    rules = [{"id": f"r{number}", "when": when, "verdict": "block"} for number, when in enumerate(CONDITIONS)]
    policy = load_policy({"rules": rules})
    loaded = time.process_time()
    action = Action("tool", "refund", VALUES)
    for _ in range(DECISIONS):
        assert policy.decide(action).verdict == "allow"
    return {"import and load": loaded - started, "decision": (time.process_time() - loaded) / DECISIONS}


def measure_in(checkout, bytecode):
    env = {**os.environ, "PYTHONPATH": str(checkout), "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    return json.loads(subprocess.check_output([sys.executable, __file__, "--measure"], env=env))


def compare(other):
    checkouts = (Path(__file__).resolve().parents[1], other)
    with tempfile.TemporaryDirectory() as bytecode:
        # The first turn only compiles the modules, as installing them would.
        _, *turns = [[measure_in(checkout, bytecode) for checkout in checkouts] for _ in range(1 + TURNS)]
    for name in turns[0][0]:
        here, there = (statistics.median(side[name] for side in sides) for sides in zip(*turns, strict=True))
        print(f"{name}: {here * 1000:.3f} ms here, {there * 1000:.3f} ms there, ratio {here / there:.2f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(measure()))
    elif len(sys.argv) == 2 and Path(sys.argv[1], "openbox_governance").is_dir():
        compare(Path(sys.argv[1]).resolve())
    else:
        sys.exit(__doc__)
