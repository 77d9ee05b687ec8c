"""One of 20,000 equal statements under a `db` rule, folded, against one governed tool call.

python benchmarks/repeats.py
"""

import contextlib
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.audit import Filter
from openbox_governance.audit.export import export_rows
from openbox_governance.store import open_store

STATEMENTS, CALLS = 20_000, 1000
INSERT = "INSERT INTO orders VALUES (?)"
POLICY = {
    "fold_repeats": True,
    "rules": [
        {"id": "no-drop", "event": "db", "when": 'db.operation == "DROP"', "verdict": "block"},
        {"id": "small", "tool": "pay", "when": 'args.amount > 1000 && args.currency == "EUR"', "verdict": "block"},
    ],
}


def load(statement=INSERT, times=STATEMENTS):
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE orders (id)")
        for number in range(times):
            connection.execute(statement, (number,))


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def folded_statement():
    """The seconds that governing adds to a statement, the unfolded first 100 included, and those of a tool call."""
    with tempfile.TemporaryDirectory() as home:
        plain = seconds(load)  # before any hook is installed
        with Governance(policy=POLICY, store=Path(home, "store.db")) as governance:
            tool, pay = governance.tool(load), governance.tool(lambda amount, currency: "paid", name="pay")
            with contextlib.suppress(GovernanceBlockedError):
                tool("DROP TABLE orders")
                raise SystemExit("The rule does not bite, so this would measure nothing.")
            with governance.run_scope():
                governed = seconds(tool)
                calls = seconds(lambda: [pay(amount=5, currency="EUR") for _ in range(CALLS)])
    return (governed - plain) / STATEMENTS, calls / CALLS


def folded_store():
    """The bytes of a new store after that one call, with its empty tables, and one megabyte."""
    with tempfile.TemporaryDirectory() as home:
        with Governance(policy=POLICY, store=Path(home, "store.db")) as governance:
            governance.tool(load)()
        with open_store(Path(home, "store.db")) as store:
            rows = [row for row in export_rows(store, Filter(kinds=("operation",))) if INSERT in row["input"].values()]
        if sum(row["body"]["event"]["metadata"].get("repeats", 1) for row in rows) != STATEMENTS:
            raise SystemExit("The record does not count every statement.")
        return sum(file.stat().st_size for file in Path(home).iterdir()), 10**6


if __name__ == "__main__":
    ours, call = map(statistics.median, zip(*(folded_statement() for _ in range(7)), strict=True))
    print(f"A folded statement: {ours * 1e6:.1f} µs. A tool call: {call * 1e6:.0f} µs. Ratio: {ours / call:.3f}")
    print(f"The store: {folded_store()[0] / 1e6:.2f} MB")
