"""The tables, and the version of their format."""

from .database import Database, StoreError

FORMAT = 1

_TABLES = """
CREATE TABLE runs (
    run_id TEXT PRIMARY KEY, workflow_id TEXT NOT NULL, parent_id TEXT, agent TEXT NOT NULL,
    status TEXT NOT NULL, halted TEXT, started_at BIGINT NOT NULL, ended_at BIGINT
);
CREATE TABLE records (
    position INTEGER PRIMARY KEY, at BIGINT NOT NULL, run_id TEXT NOT NULL, activity_id TEXT,
    kind TEXT NOT NULL, name TEXT, verdict TEXT, rule_id TEXT, body TEXT NOT NULL
);
CREATE INDEX records_by_run ON records (run_id);
CREATE TABLE paused (
    run_id TEXT PRIMARY KEY, agent TEXT NOT NULL, state TEXT NOT NULL, approval_ids TEXT NOT NULL,
    paused_at BIGINT NOT NULL, holder TEXT
);
CREATE TABLE approvals (
    id TEXT PRIMARY KEY, run_id TEXT NOT NULL, activity_id TEXT NOT NULL, tool TEXT NOT NULL, args TEXT NOT NULL,
    rule_id TEXT, reason TEXT NOT NULL, state TEXT NOT NULL, note TEXT, expires_at BIGINT NOT NULL
);
CREATE INDEX approvals_by_run ON approvals (run_id, activity_id)
"""


def prepare(database: Database, where: str) -> None:
    with database.write() as tx:
        tx.execute("CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
        found = tx.execute("SELECT value FROM settings WHERE name = 'format'").fetchone()
        if found is None:
            for statement in _TABLES.split(";"):
                tx.execute(statement)
            tx.execute("INSERT INTO settings VALUES ('format', ?)", (str(FORMAT),))
        elif found[0] != str(FORMAT):
            raise StoreError(
                f"The store at {where} has format {found[0]}, and this version reads format {FORMAT}. "
                "Upgrade openbox-governance."
            )
