-- The PostgreSQL tables of format 2, as pg_dump gave them. This file is never changed.
CREATE FUNCTION refuse_format_1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN RAISE EXCEPTION 'it was upgraded to format 2, so upgrade openbox-governance and restart this process'; END $$;
CREATE TABLE api_keys (
    id text NOT NULL,
    secret_hash text NOT NULL,
    name text NOT NULL,
    role text NOT NULL,
    created_at bigint NOT NULL,
    revoked_at bigint
);
CREATE TABLE approval_polls (
    id text NOT NULL,
    polled_at bigint NOT NULL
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
    private text,
    identity text DEFAULT ''::text NOT NULL
);
CREATE TABLE asked_prompts (
    tag text NOT NULL,
    is_approved integer NOT NULL
);
CREATE TABLE charges (
    account text NOT NULL,
    at bigint NOT NULL,
    total text NOT NULL,
    rule_id text
);
CREATE TABLE console_sessions (
    hash text NOT NULL,
    key_id text NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE deliveries (
    destination text NOT NULL,
    record_id bigint NOT NULL,
    queued_at bigint NOT NULL,
    due_at bigint NOT NULL,
    attempts integer NOT NULL
);
CREATE TABLE destinations (
    id text NOT NULL,
    label text NOT NULL,
    seen_at bigint NOT NULL,
    is_gone integer NOT NULL,
    holder text NOT NULL,
    held_until bigint NOT NULL
);
CREATE TABLE freezes (
    id text NOT NULL,
    agent text,
    tool text,
    context text NOT NULL,
    reason text NOT NULL,
    added_by text NOT NULL,
    added_at bigint NOT NULL
);
CREATE TABLE grants (
    id text NOT NULL,
    rule_id text,
    tool text,
    fingerprint text,
    session text,
    granted_by text NOT NULL,
    granted_at bigint NOT NULL,
    expires_at bigint,
    shared_session text,
    credentials text,
    request_id text
);
CREATE TABLE key_people (
    key_id text NOT NULL,
    person text NOT NULL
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
CREATE TABLE paused_owners (
    run_id text NOT NULL COLLATE pg_catalog."C",
    owner text NOT NULL,
    saved_by text NOT NULL
);
CREATE TABLE paused_waits (
    run_id text NOT NULL COLLATE pg_catalog."C",
    waits_until bigint NOT NULL
);
CREATE TABLE placeholder_runs (
    run_id text NOT NULL COLLATE pg_catalog."C",
    scope text NOT NULL,
    top_id text NOT NULL
);
CREATE TABLE placeholder_scopes (
    scope text NOT NULL,
    version text NOT NULL,
    keep bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE placeholders (
    scope text NOT NULL,
    placeholder text NOT NULL,
    value text,
    run_id text NOT NULL,
    held_by text
);
CREATE TABLE policies (
    digest text NOT NULL,
    text text NOT NULL,
    kept_at bigint
);
CREATE TABLE policy_states (
    source text NOT NULL,
    digest text NOT NULL,
    fault text,
    since bigint NOT NULL
);
CREATE TABLE record_blocks (
    latest bigint NOT NULL,
    last_id bigint NOT NULL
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
CREATE TABLE replicas (
    id text NOT NULL,
    name text NOT NULL,
    digests text NOT NULL,
    faults text NOT NULL,
    since bigint NOT NULL,
    seen_at bigint NOT NULL
);
CREATE TABLE reservations (
    run_id text NOT NULL,
    activity_id text NOT NULL,
    charges text NOT NULL
);
CREATE TABLE run_tags (
    tag text NOT NULL,
    run_id text NOT NULL COLLATE pg_catalog."C",
    run_started_at bigint DEFAULT 0 NOT NULL
);
CREATE TABLE run_tools (
    tool text NOT NULL,
    run_started_at bigint NOT NULL,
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
    unpriced_calls bigint NOT NULL,
    uncounted_calls bigint DEFAULT 0 NOT NULL,
    alive_at bigint DEFAULT 0 NOT NULL,
    identity text DEFAULT ''::text NOT NULL,
    own_cost_usd double precision DEFAULT 0 NOT NULL,
    own_unpriced_calls bigint DEFAULT 0 NOT NULL
);
CREATE TABLE settings (
    name text NOT NULL,
    value text NOT NULL
);
CREATE TABLE sighted_words (
    scope bigint NOT NULL,
    term bigint NOT NULL,
    number integer NOT NULL,
    neighbours bigint NOT NULL
);
CREATE TABLE sightings (
    run_id text NOT NULL,
    root_id text NOT NULL,
    session text,
    at bigint NOT NULL,
    source text,
    trusted integer NOT NULL,
    words text NOT NULL,
    asked text NOT NULL,
    scope bigint,
    number integer,
    phrases bytea
);
CREATE TABLE sign_ins (
    state text NOT NULL,
    secret_hash text,
    issuer text NOT NULL,
    address text NOT NULL,
    provider_groups text NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE used_tools (
    scope text NOT NULL,
    tool text NOT NULL,
    at bigint DEFAULT 0 NOT NULL
);
CREATE TABLE waiting_requests (
    id text NOT NULL,
    requested_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    identity text NOT NULL,
    tool text NOT NULL,
    rules text NOT NULL,
    names text NOT NULL,
    voters text,
    words text NOT NULL
);
ALTER TABLE ONLY api_keys
    ADD CONSTRAINT api_keys_hash_key UNIQUE (secret_hash);
ALTER TABLE ONLY api_keys
    ADD CONSTRAINT api_keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY approval_polls
    ADD CONSTRAINT approval_polls_pkey PRIMARY KEY (id);
ALTER TABLE ONLY approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY asked_prompts
    ADD CONSTRAINT asked_prompts_pkey PRIMARY KEY (tag);
ALTER TABLE ONLY charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (account, at);
ALTER TABLE ONLY console_sessions
    ADD CONSTRAINT console_sessions_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (destination, record_id);
ALTER TABLE ONLY destinations
    ADD CONSTRAINT destinations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY freezes
    ADD CONSTRAINT freezes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (id);
ALTER TABLE ONLY key_people
    ADD CONSTRAINT key_people_pkey PRIMARY KEY (key_id);
ALTER TABLE ONLY paused_calls
    ADD CONSTRAINT paused_calls_pkey PRIMARY KEY (run_id, approval_id, mark);
ALTER TABLE ONLY paused_owners
    ADD CONSTRAINT paused_owners_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY paused
    ADD CONSTRAINT paused_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY paused_waits
    ADD CONSTRAINT paused_waits_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY placeholder_runs
    ADD CONSTRAINT placeholder_runs_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY placeholder_scopes
    ADD CONSTRAINT placeholder_scopes_pkey PRIMARY KEY (scope);
ALTER TABLE ONLY placeholders
    ADD CONSTRAINT placeholders_pkey PRIMARY KEY (scope, placeholder);
ALTER TABLE ONLY policies
    ADD CONSTRAINT policies_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY policy_states
    ADD CONSTRAINT policy_states_pkey PRIMARY KEY (source);
ALTER TABLE ONLY record_blocks
    ADD CONSTRAINT record_blocks_pkey PRIMARY KEY (latest, last_id);
ALTER TABLE ONLY records
    ADD CONSTRAINT records_pkey PRIMARY KEY (id);
ALTER TABLE ONLY replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (id);
ALTER TABLE ONLY reservations
    ADD CONSTRAINT reservations_pkey PRIMARY KEY (run_id, activity_id);
ALTER TABLE ONLY run_tags
    ADD CONSTRAINT run_tags_pkey PRIMARY KEY (tag, run_id);
ALTER TABLE ONLY run_tools
    ADD CONSTRAINT run_tools_pkey PRIMARY KEY (tool, run_started_at, run_id);
ALTER TABLE ONLY runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);
ALTER TABLE ONLY sighted_words
    ADD CONSTRAINT sighted_words_pkey PRIMARY KEY (scope, term, number);
ALTER TABLE ONLY sign_ins
    ADD CONSTRAINT sign_ins_pkey PRIMARY KEY (state);
ALTER TABLE ONLY sign_ins
    ADD CONSTRAINT sign_ins_secret_hash_key UNIQUE (secret_hash);
ALTER TABLE ONLY used_tools
    ADD CONSTRAINT used_tools_pkey PRIMARY KEY (scope, tool);
ALTER TABLE ONLY waiting_requests
    ADD CONSTRAINT waiting_requests_pkey PRIMARY KEY (id);
CREATE INDEX approvals_by_run ON approvals USING btree (run_id, activity_id, requested_at);
CREATE INDEX approvals_by_time ON approvals USING btree (requested_at, id);
CREATE INDEX approvals_waiting ON approvals USING btree (expires_at) WHERE (state = 'pending'::text);
CREATE INDEX approvals_waiting_by_identity ON approvals USING btree (identity, expires_at) WHERE (state = 'pending'::text);
CREATE INDEX approvals_waiting_by_run ON approvals USING btree (run_id, expires_at) WHERE (state = 'pending'::text);
CREATE INDEX approvals_waiting_in_order ON approvals USING btree (requested_at, id, expires_at) WHERE (state = 'pending'::text);
CREATE INDEX console_sessions_by_end ON console_sessions USING btree (expires_at);
CREATE INDEX decisions_by_time ON records USING btree (at, id) WHERE ((verdict = 'voted'::text) OR (verdict = 'approved'::text) OR (verdict = 'rejected'::text) OR (verdict = 'expired'::text));
CREATE INDEX deliveries_due ON deliveries USING btree (destination, due_at, record_id);
CREATE INDEX ended_runs ON runs USING btree (ended_at, started_at) WHERE (ended_at IS NOT NULL);
CREATE INDEX grants_by_cover ON grants USING btree (COALESCE(session, ''::text), COALESCE(fingerprint, ''::text), COALESCE(expires_at, '9000000000000000000'::bigint));
CREATE INDEX grants_by_end ON grants USING btree (COALESCE(expires_at, '9000000000000000000'::bigint));
CREATE INDEX grants_by_public_id ON grants USING btree (substr(id, 1, 16), granted_at);
CREATE INDEX grants_by_shared_session ON grants USING btree (shared_session) WHERE (shared_session IS NOT NULL);
CREATE INDEX grants_by_time ON grants USING btree (granted_at, id, expires_at);
CREATE INDEX grants_by_tool ON grants USING btree (tool, COALESCE(session, ''::text), COALESCE(expires_at, '9000000000000000000'::bigint));
CREATE INDEX interventions_by_time ON records USING btree (at, id) WHERE ((verdict = 'require_approval'::text) OR (verdict = 'block'::text) OR (verdict = 'halt'::text) OR (verdict = 'overruled'::text) OR (body ~~ '%"shadow":{%'::text));
CREATE INDEX paused_calls_by_mark ON paused_calls USING btree (mark);
CREATE INDEX paused_waits_by_end ON paused_waits USING btree (waits_until);
CREATE INDEX placeholder_runs_by_scope ON placeholder_runs USING btree (scope);
CREATE INDEX placeholder_scopes_by_end ON placeholder_scopes USING btree (expires_at);
CREATE INDEX records_by_run ON records USING btree (run_id, event_key);
CREATE INDEX run_tags_by_run ON run_tags USING btree (run_id);
CREATE INDEX run_tags_by_time ON run_tags USING btree (tag, run_started_at, run_id);
CREATE INDEX runs_by_holder ON runs USING btree (holder) WHERE (holder IS NOT NULL);
CREATE INDEX runs_by_identity ON runs USING btree (identity, started_at, run_id);
CREATE INDEX runs_by_identity_and_end ON runs USING btree (identity, ended_at, started_at);
CREATE INDEX runs_by_parent ON runs USING btree (parent_id) WHERE (parent_id IS NOT NULL);
CREATE INDEX runs_by_time ON runs USING btree (started_at, run_id);
CREATE INDEX runs_open ON runs USING btree (status, alive_at) WHERE (ended_at IS NULL);
CREATE INDEX runs_open_by_workflow ON runs USING btree (workflow_id) WHERE (ended_at IS NULL);
CREATE UNIQUE INDEX sightings_by_number ON sightings USING btree (scope, number);
CREATE INDEX sightings_by_root ON sightings USING btree (root_id, session);
CREATE INDEX sightings_by_run ON sightings USING btree (run_id);
CREATE INDEX sign_ins_by_end ON sign_ins USING btree (expires_at);
CREATE INDEX unindexed_by_root ON sightings USING btree (root_id) WHERE (number IS NULL);
CREATE INDEX unindexed_by_session ON sightings USING btree (session) WHERE (number IS NULL);
CREATE INDEX waiting_requests_in_order ON waiting_requests USING btree (requested_at, id);
CREATE TRIGGER refuse_format_1_key BEFORE INSERT ON api_keys FOR EACH STATEMENT WHEN ((current_setting('openbox.checks_steps'::text, true) IS DISTINCT FROM 'on'::text)) EXECUTE FUNCTION refuse_format_1();
CREATE TRIGGER refuse_format_1_pause BEFORE INSERT ON paused FOR EACH STATEMENT WHEN ((current_setting('openbox.checks_steps'::text, true) IS DISTINCT FROM 'on'::text)) EXECUTE FUNCTION refuse_format_1();
CREATE TRIGGER refuse_format_1_record BEFORE INSERT ON records FOR EACH STATEMENT WHEN ((current_setting('openbox.checks_steps'::text, true) IS DISTINCT FROM 'on'::text)) EXECUTE FUNCTION refuse_format_1();
CREATE TRIGGER refuse_format_1_resume BEFORE UPDATE ON paused FOR EACH STATEMENT WHEN ((current_setting('openbox.checks_steps'::text, true) IS DISTINCT FROM 'on'::text)) EXECUTE FUNCTION refuse_format_1();
