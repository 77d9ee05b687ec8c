"""A page of runs, with a million records and with ten thousand: python benchmarks/listing.py [POSTGRES_URL]

The runs are copies of a real one, made in SQL, so their hashes do not chain. PostgreSQL is measured if a URL is given,
in two schemas that are dropped afterwards.
"""

import contextlib
import itertools
import secrets
import statistics
import sys
import tempfile
import time
from pathlib import Path

from openbox_governance import Governance
from openbox_governance.audit import Filter, list_runs
from openbox_governance.store import open_store, records, runs

SIZES = (10_000, 1_000_000)
PAGE = 50
NUMBERS = "WITH RECURSIVE numbers (n) AS (SELECT CAST(? AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)"
# Scattered, as random ids are.
RUN_ID = "CAST(n * 2654435761 % 4294967296 AS TEXT) || '-0000-4000-8000-000000000000'"


def record_a_run(policy, address):
    with Governance(policy=policy, store=address) as governance, governance.run_scope():
        for number in range(4):
            with governance.activity("look_up", {"order": number}):
                pass


def copy(tx, table, changed, run_id, numbers):
    names = (runs.COLUMNS if table == "runs" else f"{records.OWN_COLUMNS}, salt, digest").split(", ")
    values = ", ".join((changed | {"run_id": RUN_ID}).get(name, name) for name in names)
    source = f"SELECT {values} FROM numbers CROSS JOIN {table} WHERE run_id = ?"
    tx.execute(f"{NUMBERS} INSERT INTO {table} ({', '.join(names)}) {source}", (*numbers, run_id))


def index_copies(tx, first, count):
    """Index the tools and times of records that were inserted in SQL, as appending them would have."""
    for last_id in range(first, first + count):
        if last_id % records.BLOCK_SIZE == 0:
            records.close_block(tx, last_id)


def fill(store, run_id, size):
    with store.write() as tx:
        each, have = len(records.of_run(tx, run_id)), tx.execute("SELECT count(*) FROM runs").fetchone()[0]
        numbers = (have, size // each - 1)
        copy(tx, "records", {"id": f"id + n * {each}"}, run_id, numbers)
        copy(tx, "runs", {"root_id": RUN_ID, "started_at": "started_at + n"}, run_id, numbers)
        assert tx.execute("SELECT count(*) FROM records").fetchone()[0] == size
        index_copies(tx, records.of_run(tx, run_id)[0].id, size)
        if not store.is_local:
            tx.execute("ANALYZE")  # as autovacuum would have by now


def time_a_page(store, wanted):
    began = time.perf_counter()
    assert len(list(itertools.islice(list_runs(store, wanted), PAGE))) == PAGE
    return (time.perf_counter() - began) * 1000


def measure(name, policy, addresses):
    with open_store(addresses[0]) as few, open_store(addresses[1]) as many:
        for store, address, size in zip((few, many), addresses, SIZES, strict=True):
            record_a_run(policy, address)
            (run,) = list_runs(store, Filter())
            fill(store, run.run_id, size)
        for label, wanted in {"newest runs": Filter(), "by tool": Filter(tools=("look_up",))}.items():
            # In turns, so that a busy moment costs both.
            times = [(time_a_page(few, wanted), time_a_page(many, wanted)) for _ in range(21)]
            small, large = map(statistics.median, zip(*times, strict=True))
            print(f"{name:<10} {label:<11} {small:6.1f} ms, and {large:6.1f} ms: {large / small:.2f} times", flush=True)


@contextlib.contextmanager
def schema_in(url):
    import psycopg

    name = f"listing_{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
        try:
            yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{name}"
        finally:
            connection.execute(f"DROP SCHEMA {name} CASCADE")


def main(postgres_url=None):
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "openbox.yaml")
        policy.write_text("version: 1\n")
        measure("SQLite", policy, [f"{folder}/{size}.db" for size in SIZES])
        if postgres_url:
            with schema_in(postgres_url) as few, schema_in(postgres_url) as many:
                measure("PostgreSQL", policy, [few, many])


if __name__ == "__main__":
    main(*sys.argv[1:])
