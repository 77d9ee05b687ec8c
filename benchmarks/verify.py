"""Time and memory of `audit verify`, on a tenth of the records and on all: python benchmarks/verify.py [RECORDS]

The records are copies of a real run's, appended by the store's own code.
"""

import dataclasses
import itertools
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing

COMMAND = [sys.executable, "-m", "openbox_governance"]


def fill(path, count):
    from openbox_governance.store import open_store, records, runs

    with open_store(path) as store:
        with store.read() as tx:
            row = runs.find(tx, tx.execute("SELECT run_id FROM runs WHERE ended_at IS NOT NULL").fetchone()[0])
            samples = records.of_run(tx, row.run_id)
            have = records.head(tx, 0)[0]
        numbers = iter(range(have, count, len(samples)))
        while batch := list(itertools.islice(numbers, 1000)):
            with store.write() as tx:
                for run_id in (f"{number:036}" for number in batch):
                    runs.add(tx, dataclasses.replace(row, run_id=run_id, root_id=run_id))
                    for like in samples:
                        body = like.body | (
                            {"event": like.body["event"] | {"run_id": run_id}} if like is samples[0] else {}
                        )
                        content = (like.kind, like.name, like.verdict, like.rule_id, body)
                        records.append(tx, 0, records.Entry(run_id, like.event_key, *content))


def measure(path, count):
    # Filled in another process, because a child's peak memory starts at its parent's.
    subprocess.run([sys.executable, __file__, str(count), path], check=True)
    began = time.perf_counter()
    with closing(sqlite3.connect(path)) as connection:
        read = sum(1 for _ in connection.execute("SELECT * FROM records"))
    reading, began = time.perf_counter() - began, time.perf_counter()
    with subprocess.Popen([*COMMAND, "audit", "verify", "--json", "--store", path], stdout=subprocess.PIPE) as child:
        found = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    wall = time.perf_counter() - began
    assert found["ok"] and found["records"] == read >= count, found
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"{count:>9,} records, {os.path.getsize(path) / 2**20:.0f} MB: {wall:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {megabytes:.0f} MB of memory, "
        f"{wall / reading:.1f} times a bare read",
        flush=True,
    )


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/governance.db"
        subprocess.run([*COMMAND, "demo", "--store", path], stdin=subprocess.DEVNULL, capture_output=True, check=True)
        measure(path, count // 10)
        measure(path, count)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        fill(sys.argv[2], int(sys.argv[1]))
    else:
        main(int(sys.argv[1]) if len(sys.argv) == 2 else 1_000_000)
