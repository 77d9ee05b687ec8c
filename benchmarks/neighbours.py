"""What one agent's costly conditions cost another: python -m benchmarks.neighbours [SECONDS] [POSTGRESQL_URL]

One agent keeps 16 calls in flight whose condition takes all the steps that it may. Another makes small calls, one at a
time, and checks the server's health. The same small calls are timed first with the server to themselves.
"""

import contextlib
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx

from benchmarks.listing import schema_in
from openbox_governance.store import open_store
from tests.serving import Served, tool_start, until

RULE = {"id": "pairs", "tool": "sort", "when": "args.x.exists(a, args.x.exists(b, a + b < 0))", "verdict": "block"}
IN_FLIGHT = 16
numbers = itertools.count()


@contextlib.contextmanager
def server(address, folder):
    (policy := folder / "openbox.yaml").write_text(json.dumps({"version": 1, "rules": [RULE]}))
    words = [sys.executable, "-m", "openbox_governance", "serve", "--policy", policy, "--store", address, "--port", "0"]
    with (log := folder / "log").open("w") as output, subprocess.Popen(words, stdout=output, stderr=output) as process:
        try:
            url = until(lambda: re.search(r"http://127\.0\.0\.1:\d+(?=\s)", log.read_text()))[0]
            with open_store(address) as store:
                yield Served(url, store)
        finally:
            process.kill()


def small_calls(served, seconds):
    times, failed, ends = [], 0, time.monotonic() + seconds
    while (began := time.monotonic()) < ends:
        assert served.evaluate(tool_start("look", run_id=f"small {next(numbers)}")).json()["verdict"] == "allow"
        times.append((time.monotonic() - began) * 1000)
        failed += served.get("/health", None).status_code != 200
        time.sleep(0.05)
    median, worst = statistics.median(times), max(times)
    return f"median {median:.0f} ms, worst {worst:.0f} ms, {failed} of {len(times)} health checks failed"


def costly_calls(served, key, stop):
    while not stop.is_set():
        with contextlib.suppress(httpx.TransportError):  # the server is killed at the end
            served.evaluate(tool_start("sort", {"x": list(range(2000))}, run_id=f"costly {next(numbers)}"), key)


def measure(database, address, folder, seconds):
    stop = threading.Event()
    with server(address, folder) as served:
        print(f"{database}, alone: {small_calls(served, seconds / 4)}")
        key = served.new_key("costly", "agent")
        for _ in range(IN_FLIGHT):
            threading.Thread(target=costly_calls, args=(served, key, stop), daemon=True).start()
        print(f"{database}, beside costly calls: {small_calls(served, seconds)}")
        stop.set()


def main(seconds="20", postgres_url=None):
    with tempfile.TemporaryDirectory() as folder:
        measure("SQLite", f"{folder}/governance.db", Path(folder), float(seconds))
        if postgres_url:
            with schema_in(postgres_url) as address:
                measure("PostgreSQL", address, Path(folder), float(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
