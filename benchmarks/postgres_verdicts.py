"""Verdicts a second on PostgreSQL and on SQLite: python -m benchmarks.postgres_verdicts [SECONDS] [POSTGRESQL_URL]

The load is that of serve.py. Without a URL it starts a PostgreSQL of its own, with the default settings.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import psycopg
from openbox_core.client import EVALUATE_PATH

from benchmarks.listing import schema_in
from benchmarks.serve import POLICY, load, rate, running
from tests.postgres import own_server

ROUNDS = 5
TARGET = 0.55


def measure(seconds=5.0, url=None):
    """(PostgreSQL, SQLite), each loaded for this long."""
    with contextlib.ExitStack() as stack:
        if url is None:
            server = stack.enter_context(own_server())
            server.start(settings="")
            url = server.url
        with psycopg.connect(url) as connection:
            if any(
                connection.execute(f"SHOW {name}").fetchone() == ("off",) for name in ("fsync", "synchronous_commit")
            ):
                sys.exit("Turn on this database's `fsync` and `synchronous_commit`, or give no URL.")
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        (policy := Path(folder, "openbox.yaml")).write_text(POLICY)
        addresses = stack.enter_context(schema_in(url)), f"{folder}/governance.db"
        rounds = {stack.enter_context(running(policy, address)): [] for address in addresses}
        for port, key in [*rounds] * ROUNDS:  # in turns, so that a busy moment costs both
            rounds[port, key].append(load(port, EVALUATE_PATH, key, seconds / ROUNDS))
    return tuple(map(rate, rounds.values()))


def main(seconds="5", url=None):
    ours, against = measure(float(seconds), url)
    print(f"PostgreSQL {ours:,.0f} a second, SQLite {against:,.0f}: {ours / against:.2f}, for a target of {TARGET}")
    return int(ours / against < TARGET)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
