-- The PostgreSQL tables of format 1, as pg_dump gave them. This file is never changed.
CREATE TABLE api_keys (
    id text NOT NULL,
    hash text NOT NULL,
    name text NOT NULL,
    role text NOT NULL,
    created_at bigint NOT NULL,
    revoked_at bigint
);
CREATE TABLE approvals (
    id text NOT NULL,
    run_id text NOT NULL COLLATE pg_catalog."C",
    activity_id text NOT NULL,
    event text NOT NULL,
    tool text NOT NULL,
    rule_id text,
    reason text NOT NULL,
    state text NOT NULL,
    fingerprint text NOT NULL,
    session text,
    requested_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    decided_by text,
    decided_at bigint,
    note text,
    private text
);
CREATE TABLE charges (
    account text NOT NULL,
    at bigint NOT NULL,
    total text NOT NULL
);
CREATE TABLE console_sessions (
    hash text NOT NULL,
    key_id text NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE grants (
    id text NOT NULL,
    rule_id text,
    tool text,
    fingerprint text,
    session text,
    granted_by text NOT NULL,
    granted_at bigint NOT NULL,
    expires_at bigint
);
CREATE TABLE paused (
    run_id text NOT NULL COLLATE pg_catalog."C",
    workflow_id text NOT NULL,
    agent text NOT NULL,
    state text NOT NULL,
    approval_ids text NOT NULL,
    paused_at bigint NOT NULL,
    holder text,
    claimed_at bigint,
    spent integer NOT NULL
);
CREATE TABLE paused_calls (
    run_id text NOT NULL COLLATE pg_catalog."C",
    approval_id text NOT NULL,
    mark text NOT NULL
);
CREATE TABLE policies (
    digest text NOT NULL,
    text text NOT NULL
);
CREATE TABLE records (
    id bigint NOT NULL,
    at bigint NOT NULL,
    run_id text NOT NULL COLLATE pg_catalog."C",
    event_key text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    name text,
    verdict text,
    rule_id text,
    body text,
    salt text,
    digest text NOT NULL,
    hash text NOT NULL,
    erased_by bigint
);
CREATE TABLE run_tags (
    tag text NOT NULL,
    run_id text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE runs (
    run_id text NOT NULL COLLATE pg_catalog."C",
    workflow_id text NOT NULL,
    owner text NOT NULL,
    agent text NOT NULL,
    parent_id text,
    root_id text NOT NULL,
    depth integer NOT NULL,
    lane integer NOT NULL,
    status text NOT NULL,
    halted text,
    holder text,
    tags text NOT NULL,
    prompt_tag text,
    started_at bigint NOT NULL,
    idle_since bigint,
    idle_total bigint NOT NULL,
    ended_at bigint,
    tool_calls bigint NOT NULL,
    model_calls bigint NOT NULL,
    tokens bigint NOT NULL,
    cost_usd double precision NOT NULL,
    unpriced_calls bigint NOT NULL
);
CREATE TABLE settings (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE sightings (
    run_id text NOT NULL,
    root_id text NOT NULL,
    session text,
    at bigint NOT NULL,
    source text,
    trusted integer NOT NULL,
    words text NOT NULL,
    asked text NOT NULL
);
CREATE TABLE used_tools (
    scope text NOT NULL,
    tool text NOT NULL
);
ALTER TABLE ONLY api_keys
    ADD CONSTRAINT api_keys_hash_key UNIQUE (hash);
ALTER TABLE ONLY api_keys
    ADD CONSTRAINT api_keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (account, at);
ALTER TABLE ONLY console_sessions
    ADD CONSTRAINT console_sessions_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (id);
ALTER TABLE ONLY paused_calls
    ADD CONSTRAINT paused_calls_pkey PRIMARY KEY (run_id, approval_id, mark);
ALTER TABLE ONLY paused
    ADD CONSTRAINT paused_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY policies
    ADD CONSTRAINT policies_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY records
    ADD CONSTRAINT records_pkey PRIMARY KEY (id);
ALTER TABLE ONLY run_tags
    ADD CONSTRAINT run_tags_pkey PRIMARY KEY (tag, run_id);
ALTER TABLE ONLY runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);
ALTER TABLE ONLY used_tools
    ADD CONSTRAINT used_tools_pkey PRIMARY KEY (scope, tool);
CREATE INDEX approvals_by_run ON approvals USING btree (run_id);
CREATE INDEX approvals_waiting ON approvals USING btree (expires_at) WHERE (state = 'pending'::text);
CREATE INDEX paused_calls_by_mark ON paused_calls USING btree (mark);
CREATE INDEX records_by_run ON records USING btree (run_id, event_key);
CREATE INDEX run_tags_by_run ON run_tags USING btree (run_id);
CREATE INDEX runs_by_parent ON runs USING btree (parent_id) WHERE (parent_id IS NOT NULL);
CREATE INDEX runs_by_time ON runs USING btree (started_at, run_id);
CREATE INDEX runs_open ON runs USING btree (status) WHERE (ended_at IS NULL);
CREATE INDEX sightings_by_root ON sightings USING btree (root_id);
CREATE INDEX sightings_by_run ON sightings USING btree (run_id);
CREATE INDEX sightings_by_session ON sightings USING btree (session) WHERE (session IS NOT NULL);
