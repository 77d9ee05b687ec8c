"""Ways to fill a store, and to look at it afterwards."""

import time
from pathlib import Path
from threading import Thread

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.store import open_store, records

POLICY = {
    "rules": [
        {"id": "big", "tool": "refund", "when": "args.amount > 100", "verdict": "require_approval", "reason": "Big."},
        {"id": "never", "tool": "wipe", "verdict": "block", "reason": "Never."},
        {"id": "trial", "tool": "lookup", "verdict": "block", "mode": "shadow", "reason": "On trial."},
    ]
}


def governed(address, **options):
    return Governance(policy=POLICY, store=address, approval_poll_interval_seconds=0.01, **options)


def use(governance, tool, result="done", **args):
    with governance.activity(tool, args) as call:
        call.result = result


def approved_refund(governance, by, note, **args):
    def approve():
        while not (waiting := governance.approvals.pending()):
            time.sleep(0.005)
        governance.approvals.approve(waiting[0].id, by=by, reason=note)

    approver = Thread(target=approve, daemon=True)
    approver.start()
    use(governance, "refund", amount=250, **args)
    approver.join()


def serve_customers(address):
    """Three runs: customer 42 with an approved refund, customer 7 with a small one, and a blocked call."""
    with governed(address) as governance:
        with governance.context(customer=42, name="Zelda-name"), governance.run_scope(prompt="Zelda-prompt"):
            use(governance, "lookup", "Zelda-result", who="Zelda-argument")
            approved_refund(governance, "risk", "Zelda-note", why="Zelda-private")
        with governance.context(customer=7), governance.run_scope(prompt="Yuri-prompt"):
            use(governance, "refund", amount=5)
        try:
            use(governance, "wipe")
        except GovernanceBlockedError:
            return
    raise AssertionError("the call was not blocked")


def append(store, count, lane=0, run_id="run", **body):
    with store.write() as tx:
        records.lock_lane(tx, lane)
        for number in range(count):
            records.append(tx, lane, records.Entry(run_id, f"start {number}", "tool", "t", "allow", "r", body))


def change(address, sql, *values):
    with open_store(address) as store, store.write() as tx:
        assert tx.execute(sql, values).rowcount


def record_id(address, position):
    """The id of the record at this position, from 1, in the first lane that has one."""
    with open_store(address) as store, store.read() as tx:
        return tx.execute("SELECT min(id) FROM records WHERE id % ? = ?", (records.LANE_SIZE, position)).fetchone()[0]


def bytes_of(address):
    """SQLite's files. PostgreSQL's files are its own business, so of that it is every row of every table."""
    if "://" in str(address):
        with open_store(address) as store, store.read() as tx:
            tables = tx.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()").fetchall()
            return repr([tx.execute(f"SELECT * FROM {table}").fetchall() for (table,) in tables]).encode()
    return b"".join(path.read_bytes() for path in Path(address).parent.iterdir())
