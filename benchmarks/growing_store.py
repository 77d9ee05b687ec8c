"""A store in which every table has grown, for `growth.py`."""

import asyncio
import functools
import itertools
import json

import httpx

from benchmarks.listing import index_copies
from openbox_governance.approvals import Approvals
from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.protocol.reading import read_event
from openbox_governance.server import create_app
from openbox_governance.server.console.visits import COOKIE
from openbox_governance.store import keys, leases, open_store, paused, records, runs, sessions, tables
from openbox_governance.store.clock import now

POLICY = {
    "version": 1,
    "rules": [
        {"id": "ask", "tool": "pay", "verdict": "require_approval"},
        {"id": "refunds", "tool": "refund", "verdict": "require_approval"},
        {"id": "cap", "tool": "look_up", "limit": {"max": 10**6}, "verdict": "block"},
    ],
}
OWN_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
NUMBERS = "WITH RECURSIVE numbers (n) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)"


def numbered(*columns):
    return {column: f"{column} || '-' || n" for column in columns}


@functools.cache
def columns():
    return {table.name: table.columns for table in tables.of_schema()}


class GrowingStore:
    """It holds `size` of each of these: ended runs, runs that wait, paused runs, runs of a live process, calls in one
    run, requests in one run, grants of three kinds, keys and sign-ins."""

    owner = "key agent"

    def __init__(self, address, folder, size):
        self.address, self.size, self.policy = address, size, folder / "openbox.yaml"
        self.policy.write_text(json.dumps(POLICY))
        self.store = open_store(address)
        self.engine, self.approvals = Engine(LivePolicy(self.policy), self.store), Approvals(self.store)
        self._app, self._ids = create_app(self.engine), itertools.count()

    def __enter__(self):
        self._fill_runs()
        self._fill_requests()
        self._fill_access()
        self.send("WorkflowStarted", "last")
        if not self.store.is_local:
            with self.store.write() as tx:
                for (table,) in tx.execute(OWN_TABLES).fetchall():
                    tx.execute(f"ANALYZE {table}")  # as autovacuum would have by now
        return self

    def __exit__(self, *_):
        self.store.close()

    def new_id(self):
        return f"new {next(self._ids)}"

    def send(self, event_type, run_id, context=None, **fields):
        ids = {"workflow_id": run_id, "run_id": run_id, "workflow_type": "Support"}
        sent = {"event_type": event_type, **ids, "metadata": {"context": context or {}}, **fields}
        return self.engine.evaluate(read_event(sent), self.owner)

    def start(self, run_id, tool, name, **context):
        return self.send("ActivityStarted", run_id, context, activity_id=name, activity_type=tool, activity_input=[{}])

    def call(self, run_id, tool, **context):
        name = self.new_id()
        assert self.start(run_id, tool, name, **context).kind == "allow"
        self.send("ActivityCompleted", run_id, context, activity_id=name, activity_type=tool, status="completed")

    def get(self, path):
        async def ask():
            app, cookies = httpx.ASGITransport(self._app), {COOKIE: self._session}
            async with httpx.AsyncClient(transport=app, base_url="http://127.0.0.1", cookies=cookies) as client:
                return (await client.get(path)).raise_for_status().text

        return asyncio.run(ask())

    def _fill_runs(self):
        self.call("long", "look_up")  # first, so that it is never on the first page, however slow the machine is
        for run_id, tool, customer in (("rare", "rare", "rare"), ("ended", "look_up", "common")):
            self.call(run_id, tool, customer=customer)
            self.send("WorkflowCompleted", run_id)
        self.send("WorkflowStarted", "held")
        with self.store.write() as tx:
            runs.change(tx, runs.find(tx, "held"), holder=leases.this_process())
            self._copy_records(tx, "long", numbered("event_key"))
            self._copy_run(tx, "held")
            self._copy_run(tx, "ended")
        self.filled_at = now() + self.size

    def _fill_requests(self):
        asked = {name: self.start(name, "pay", "first").additions.approval_id for name in ("busy", "waits", "paused")}
        ready = self.start("ready", "pay", "first").additions.approval_id
        with self.store.write() as tx:
            for run_id, request in (("paused", asked["paused"]), ("ready", ready)):
                paused.put(tx, run_id, run_id, "Support", {}, {request: ["mark"]})
                runs.change(tx, runs.find(tx, run_id), status="paused")
            self._copy(tx, "approvals", "run_id = 'busy'", numbered("id", "activity_id"))
            self._copy_run(tx, "waits")
            self._copy_run(tx, "paused")
        self.approvals.approve(ready, by="maria")
        assert [run.run_id for run in self.approvals.resumable()] == ["ready"]
        self.late_request = self.approvals.pending()[-60].id

    def _fill_access(self):
        grant = self.approvals.grant
        session = grant(by="maria", rule="refunds", session_id="granted")
        call = grant(by="maria", tool="refund", args={"order": 1}, duration=3600)
        with self.store.write() as tx:
            self._copy(tx, "grants", f"id = '{session.id}'", numbered("id", "session"))
            self._copy(tx, "grants", f"id = '{call.id}'", numbered("id", "fingerprint"))
            over = {"id": "id || '+' || n", "session": "NULL", "expires_at": "n"}
            self._copy(tx, "grants", f"id = '{session.id}'", over)
            key, self.secret = keys.create(tx, "maria", "approver")
            self._session = sessions.start(tx, key)
            self._copy(tx, "api_keys", "1 = 1", numbered("id", "secret_hash"))
            self._copy(tx, "console_sessions", "1 = 1", numbered("hash"))

    def _copy_run(self, tx, run_id):
        for table, changed in {
            "runs": numbered("root_id", "workflow_id") | {"started_at": "started_at + n"},
            "approvals": numbered("id") | {"requested_at": "requested_at + n"},
            "run_tags": {"run_started_at": "run_started_at + n"},
            "paused": {},
            "paused_waits": {},
            "paused_calls": numbered("mark"),
        }.items():
            self._copy(tx, table, f"run_id = '{run_id}'", numbered("run_id") | changed)
        self._copy_records(tx, run_id, numbered("run_id"))

    def _copy_records(self, tx, run_id, changed):
        originals = records.of_run(tx, run_id)
        last = records.head(tx, runs.find(tx, run_id).lane)[0]
        for place, record in enumerate(originals, 1):
            self._copy(
                tx, "records", f"id = {record.id}", changed | {"id": f"{last + place} + (n - 1) * {len(originals)}"}
            )
        index_copies(tx, last + 1, self.size * len(originals))

    def _copy(self, tx, table, where, changed):
        names = columns()[table]
        source = f"SELECT {', '.join(changed.get(name, name) for name in names)} FROM {table} CROSS JOIN numbers"
        tx.execute(f"{NUMBERS} INSERT INTO {table} ({', '.join(names)}) {source} WHERE {where}", (self.size,))
