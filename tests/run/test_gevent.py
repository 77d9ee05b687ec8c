"""Under gevent, whenever it patches. `gunicorn --preload` patches after the application has been imported."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

RULES = [
    {"id": "ask", "tool": "pay", "verdict": "require_approval"},
    {"id": "files", "event": "file", "when": 'file.path.endsWith("/forbidden")', "verdict": "block"},
    {"id": "programs", "event": "process", "verdict": "block"},
    {"id": "hosts", "event": "http", "verdict": "block"},
]


@pytest.mark.only_on("sqlite", "the store plays no part")
@pytest.mark.parametrize("source", ["embedded", "server"])
@pytest.mark.parametrize("when", ["first", "after our import", "after Governance()"])
def test_while_one_greenlet_waits_the_others_are_governed(when, source, serving, store_address):
    options = {"policy": {"rules": RULES}, "store": store_address}
    if source == "server":
        options = serving({"rules": RULES}).options
    command = [sys.executable, Path(__file__).with_name("greenlets.py"), when, json.dumps(options), store_address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    inside = results.pop("inside")
    assert inside == dict.fromkeys(inside, "refused") and len(inside) == 17
    assert results == {
        "left a trace": False,
        "payer waited": True,
        "asyncio": "ran",
        "outside a run": True,
        "payer": "ran",
        "heard": True,
        "dropped": 0,
    }
