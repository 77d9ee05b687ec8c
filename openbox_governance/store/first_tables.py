"""The tables of format 1, which are the first of the steps in `schema`. They never change."""

FORMAT_1_TABLES = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE policies (digest TEXT PRIMARY KEY, text TEXT NOT NULL);

CREATE TABLE records (
    id {integer_key}, at BIGINT NOT NULL, run_id {id} NOT NULL, event_key {id} NOT NULL, kind TEXT NOT NULL,
    name TEXT, verdict TEXT, rule_id TEXT, body TEXT, salt TEXT, digest TEXT NOT NULL, hash TEXT NOT NULL,
    erased_by BIGINT
);
CREATE INDEX records_by_run ON records (run_id, event_key);

CREATE TABLE runs (
    run_id {id} PRIMARY KEY, workflow_id TEXT NOT NULL, owner TEXT NOT NULL, agent TEXT NOT NULL, parent_id TEXT,
    root_id TEXT NOT NULL, depth INTEGER NOT NULL, lane INTEGER NOT NULL, status TEXT NOT NULL, halted TEXT,
    holder TEXT, tags TEXT NOT NULL, prompt_tag TEXT, started_at BIGINT NOT NULL, idle_since BIGINT,
    idle_total BIGINT NOT NULL, ended_at BIGINT, tool_calls BIGINT NOT NULL, model_calls BIGINT NOT NULL,
    tokens BIGINT NOT NULL, cost_usd DOUBLE PRECISION NOT NULL, unpriced_calls BIGINT NOT NULL
);
CREATE INDEX runs_by_time ON runs (started_at, run_id);
CREATE INDEX runs_by_parent ON runs (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX runs_open ON runs (status) WHERE ended_at IS NULL;

CREATE TABLE run_tags (tag TEXT NOT NULL, run_id {id} NOT NULL, PRIMARY KEY (tag, run_id)) {compact};
CREATE INDEX run_tags_by_run ON run_tags (run_id);

CREATE TABLE used_tools (scope TEXT NOT NULL, tool TEXT NOT NULL, PRIMARY KEY (scope, tool)) {compact};

CREATE TABLE charges (account TEXT NOT NULL, at BIGINT NOT NULL, total TEXT NOT NULL, PRIMARY KEY (account, at))
    {compact};

CREATE TABLE sightings (
    run_id TEXT NOT NULL, root_id TEXT NOT NULL, session TEXT, at BIGINT NOT NULL, source TEXT,
    trusted INTEGER NOT NULL, words TEXT NOT NULL, asked TEXT NOT NULL
);
CREATE INDEX sightings_by_run ON sightings (run_id);
CREATE INDEX sightings_by_root ON sightings (root_id);
CREATE INDEX sightings_by_session ON sightings (session) WHERE session IS NOT NULL;

CREATE TABLE approvals (
    id TEXT PRIMARY KEY, run_id {id} NOT NULL, activity_id TEXT NOT NULL, event TEXT NOT NULL, tool TEXT NOT NULL,
    rule_id TEXT, reason TEXT NOT NULL, state TEXT NOT NULL, fingerprint TEXT NOT NULL, session TEXT,
    requested_at BIGINT NOT NULL, expires_at BIGINT NOT NULL, decided_by TEXT, decided_at BIGINT, note TEXT,
    private TEXT
);
CREATE INDEX approvals_by_run ON approvals (run_id);
CREATE INDEX approvals_waiting ON approvals (expires_at) WHERE state = 'pending';

CREATE TABLE paused (
    run_id {id} PRIMARY KEY, workflow_id TEXT NOT NULL, agent TEXT NOT NULL, state TEXT NOT NULL,
    approval_ids TEXT NOT NULL, paused_at BIGINT NOT NULL, holder TEXT, claimed_at BIGINT, spent INTEGER NOT NULL
);
CREATE TABLE paused_calls (
    run_id {id} NOT NULL, approval_id TEXT NOT NULL, mark TEXT NOT NULL, PRIMARY KEY (run_id, approval_id, mark)
);
CREATE INDEX paused_calls_by_mark ON paused_calls (mark);

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, name TEXT NOT NULL, role TEXT NOT NULL,
    created_at BIGINT NOT NULL, revoked_at BIGINT
);

CREATE TABLE console_sessions (hash TEXT PRIMARY KEY, key_id TEXT NOT NULL, expires_at BIGINT NOT NULL);

CREATE TABLE grants (
    id TEXT PRIMARY KEY, rule_id TEXT, tool TEXT, fingerprint TEXT, session TEXT, granted_by TEXT NOT NULL,
    granted_at BIGINT NOT NULL, expires_at BIGINT
)
"""
