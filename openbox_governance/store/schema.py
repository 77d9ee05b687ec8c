"""The tables, as the numbered steps that make them. A new store takes every step, and an older one those it lacks.

To change the schema, add a step to the end of `STEPS`. Never change or remove one, because stores have taken it.
The SQL here and in the rest of this package suits both databases.
"""

from dataclasses import dataclass

from .first_tables import FORMAT_1_TABLES
from .placeholders import PLACEHOLDER_TABLES

# The number that people see. It rises once in a release that adds steps, however many they are.
FORMAT = 2


@dataclass(frozen=True, slots=True)
class Migration:
    """Each statement ends at a semicolon that ends a line. A `{word}` is filled in from the database's `dialect`."""

    number: int
    name: str
    sql: str

    def __str__(self) -> str:
        return f"{self.number} {self.name}"


_UNCOUNTED_CALLS = "ALTER TABLE runs ADD COLUMN uncounted_calls BIGINT NOT NULL DEFAULT 0"

# A format-1 process checks the format only when it starts, so the database itself has to refuse it. With no record it
# gives no verdict, and with no paused state it resumes nothing. Its server looks up a key's `hash` for every request,
# so renaming that column also fails its health check. Later versions need none of this: see `Database.steps`.
_REFUSE_FORMAT_1 = """
{define_refusal};
CREATE TRIGGER refuse_format_1_record BEFORE INSERT ON records {refuse_format_1};
CREATE TRIGGER refuse_format_1_pause BEFORE INSERT ON paused {refuse_format_1};
CREATE TRIGGER refuse_format_1_resume BEFORE UPDATE ON paused {refuse_format_1};
CREATE TRIGGER refuse_format_1_key BEFORE INSERT ON api_keys {refuse_format_1};
ALTER TABLE api_keys RENAME COLUMN hash TO secret_hash
"""

_ASKED_PROMPTS = "CREATE TABLE asked_prompts (tag TEXT PRIMARY KEY, is_approved INTEGER NOT NULL) {compact}"

# The indexes let a sweep read only the runs that may have lapsed. No process holds a run whose state is saved.
_SIGNS_OF_LIFE = """
ALTER TABLE runs ADD COLUMN alive_at BIGINT NOT NULL DEFAULT 0;
UPDATE runs SET holder = NULL WHERE run_id IN (SELECT run_id FROM paused WHERE spent = 0);
DROP INDEX runs_open;
CREATE INDEX runs_open ON runs (status, alive_at) WHERE ended_at IS NULL;
CREATE INDEX runs_by_holder ON runs (holder) WHERE holder IS NOT NULL
"""

_RESERVATIONS = """
CREATE TABLE reservations (
    run_id TEXT NOT NULL, activity_id TEXT NOT NULL, charges TEXT NOT NULL, PRIMARY KEY (run_id, activity_id)
) {compact};
ALTER TABLE charges ADD COLUMN rule_id TEXT
"""

# A query can use an index on an expression only if it repeats that expression, as those in `grants.py` do.
_LOOK_UPS = """
DROP INDEX approvals_by_run;
CREATE INDEX approvals_by_run ON approvals (run_id, activity_id, requested_at);
CREATE INDEX approvals_waiting_by_run ON approvals (run_id, expires_at) WHERE state = 'pending';
CREATE INDEX approvals_waiting_in_order ON approvals (requested_at, id, expires_at) WHERE state = 'pending';
CREATE TABLE paused_waits (run_id {id} PRIMARY KEY, waits_until BIGINT NOT NULL) {compact};
INSERT INTO paused_waits (run_id, waits_until) SELECT run_id, 0 FROM paused;
CREATE INDEX paused_waits_by_end ON paused_waits (waits_until);
CREATE INDEX grants_by_end ON grants ((COALESCE(expires_at, 9000000000000000000)));
CREATE INDEX grants_by_cover ON grants (
    (COALESCE(session, '')), (COALESCE(fingerprint, '')), (COALESCE(expires_at, 9000000000000000000))
);
CREATE INDEX grants_by_tool ON grants (tool, (COALESCE(session, '')), (COALESCE(expires_at, 9000000000000000000)));
ALTER TABLE run_tags ADD COLUMN run_started_at BIGINT NOT NULL DEFAULT 0;
UPDATE run_tags SET run_started_at = COALESCE((SELECT started_at FROM runs WHERE runs.run_id = run_tags.run_id), 0);
CREATE INDEX run_tags_by_time ON run_tags (tag, run_started_at, run_id);
CREATE INDEX runs_open_by_workflow ON runs (workflow_id) WHERE ended_at IS NULL;
CREATE INDEX console_sessions_by_end ON console_sessions (expires_at)
"""

# The texts that are there already get no number, and are searched without the index.
_SIGHTED_WORDS = """
ALTER TABLE sightings ADD COLUMN scope BIGINT;
ALTER TABLE sightings ADD COLUMN number INTEGER;
ALTER TABLE sightings ADD COLUMN phrases BYTEA;
DROP INDEX sightings_by_root;
DROP INDEX sightings_by_session;
CREATE INDEX sightings_by_root ON sightings (root_id, session);
CREATE UNIQUE INDEX sightings_by_number ON sightings (scope, number);
CREATE INDEX unindexed_by_root ON sightings (root_id) WHERE number IS NULL;
CREATE INDEX unindexed_by_session ON sightings (session) WHERE number IS NULL;
CREATE TABLE sighted_words (
    scope BIGINT NOT NULL, term BIGINT NOT NULL, number INTEGER NOT NULL, neighbours BIGINT NOT NULL,
    PRIMARY KEY (scope, term, number)
) {compact}
"""

# A use that is there already happened no later than the last record.
_TIMES_OF_USE = """
ALTER TABLE used_tools ADD COLUMN at BIGINT NOT NULL DEFAULT 0;
UPDATE used_tools SET at = (SELECT coalesce(max(at), 0) FROM records)
"""

# An embedded run did not keep the `agent_name` option apart from its agent, so it gets its top run's agent.
IDENTITIES = """
ALTER TABLE runs ADD COLUMN identity TEXT NOT NULL DEFAULT '';
UPDATE runs SET identity = CASE WHEN owner <> '' THEN substr(owner, 5)
    ELSE COALESCE((SELECT top.agent FROM runs AS top WHERE top.run_id = runs.root_id), agent) END;
CREATE INDEX runs_by_identity ON runs (identity, started_at, run_id);
ALTER TABLE approvals ADD COLUMN identity TEXT NOT NULL DEFAULT '';
UPDATE approvals SET identity = COALESCE((SELECT identity FROM runs WHERE runs.run_id = approvals.run_id), '')
"""

_POLICIES_IN_FORCE = """
ALTER TABLE runs ADD COLUMN own_cost_usd DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN own_unpriced_calls BIGINT NOT NULL DEFAULT 0;
UPDATE runs SET own_cost_usd = cost_usd, own_unpriced_calls = unpriced_calls
    WHERE run_id IN (SELECT root_id FROM runs WHERE ended_at IS NULL);
ALTER TABLE policies ADD COLUMN kept_at BIGINT;
CREATE TABLE policy_states (source TEXT PRIMARY KEY, digest TEXT NOT NULL, fault TEXT, since BIGINT NOT NULL);
CREATE TABLE replicas (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, digests TEXT NOT NULL, faults TEXT NOT NULL, since BIGINT NOT NULL,
    seen_at BIGINT NOT NULL
)
"""

FREEZES = """
CREATE TABLE freezes (
    id TEXT PRIMARY KEY, agent TEXT, tool TEXT, context TEXT NOT NULL, reason TEXT NOT NULL, added_by TEXT NOT NULL,
    added_at BIGINT NOT NULL
)
"""

# A state that the server keeps has the owner of its run, and the token that it was saved with.
_SERVED_STATES = """
CREATE TABLE paused_owners (run_id {id} PRIMARY KEY, owner TEXT NOT NULL, saved_by TEXT NOT NULL) {compact}
"""

# See `run_tools.py` and `records.BLOCK_SIZE`.
_OF_A_TOOL = "kind IN ('tool', 'tool_result', 'operation', 'operation_result', 'approval')"
_TOOLS_AND_TIMES = f"""
CREATE TABLE run_tools (
    tool TEXT NOT NULL, run_started_at BIGINT NOT NULL, run_id {{id}} NOT NULL,
    PRIMARY KEY (tool, run_started_at, run_id)
) {{compact}};
INSERT INTO run_tools (tool, run_started_at, run_id) SELECT DISTINCT substr(name, 1, 200), started_at, run_id
    FROM records JOIN runs USING (run_id) WHERE name IS NOT NULL AND {_OF_A_TOOL};
CREATE TABLE record_blocks (latest BIGINT NOT NULL, last_id BIGINT NOT NULL, PRIMARY KEY (latest, last_id)) {{compact}};
INSERT INTO record_blocks (latest, last_id)
    SELECT max(at), max(id) FROM records GROUP BY (id - 1) / 128 HAVING max(id) / 128 * 128 = max(id)
"""

_SHARED_SESSIONS = """
ALTER TABLE grants ADD COLUMN shared_session TEXT;
CREATE INDEX grants_by_shared_session ON grants (shared_session) WHERE shared_session IS NOT NULL
"""

# See `deliveries.py`.
_DELIVERIES = """
CREATE TABLE destinations (
    id TEXT PRIMARY KEY, label TEXT NOT NULL, seen_at BIGINT NOT NULL, is_gone INTEGER NOT NULL, holder TEXT NOT NULL,
    held_until BIGINT NOT NULL
);
CREATE TABLE deliveries (
    destination TEXT NOT NULL, record_id BIGINT NOT NULL, queued_at BIGINT NOT NULL, due_at BIGINT NOT NULL,
    attempts INTEGER NOT NULL, PRIMARY KEY (destination, record_id)
) {compact};
CREATE INDEX deliveries_due ON deliveries (destination, due_at, record_id)
"""

# With a new column in `api_keys`, a format-1 process would fail before the trigger that tells it to upgrade.
_SIGN_INS = """
CREATE TABLE sign_ins (
    state TEXT PRIMARY KEY, secret_hash TEXT UNIQUE, issuer TEXT NOT NULL, address TEXT NOT NULL,
    provider_groups TEXT NOT NULL, expires_at BIGINT NOT NULL
);
CREATE INDEX sign_ins_by_end ON sign_ins (expires_at);
CREATE TABLE key_people (key_id TEXT PRIMARY KEY, person TEXT NOT NULL);
ALTER TABLE grants ADD COLUMN credentials TEXT
"""

# A query uses a partial index only if it repeats its condition, as those in `by_time.py` and `agents.py` do.
# The conditions do without IN, for which SQLite would build a table at each insert.
_BY_TIME_AND_AGENT = """
CREATE INDEX decisions_by_time ON records (at, id)
    WHERE (verdict = 'voted' OR verdict = 'approved' OR verdict = 'rejected' OR verdict = 'expired');
CREATE INDEX interventions_by_time ON records (at, id)
    WHERE (verdict = 'require_approval' OR verdict = 'block' OR verdict = 'halt' OR verdict = 'overruled'
        OR body LIKE '%"shadow":{{%');
CREATE INDEX runs_by_identity_and_end ON runs (identity, ended_at, started_at);
CREATE INDEX approvals_waiting_by_identity ON approvals (identity, expires_at) WHERE state = 'pending';
ALTER TABLE grants ADD COLUMN request_id TEXT;
CREATE INDEX grants_by_time ON grants (granted_at, id, expires_at);
CREATE INDEX grants_by_public_id ON grants ((substr(id, 1, 16)), granted_at)
"""

_RUNS_BY_END = "CREATE INDEX ended_runs ON runs (ended_at, started_at) WHERE ended_at IS NOT NULL"

# See `waiting.py`. A request that waits already gets a row with no `voters`, which the first search fills in.
_WAITING = """
CREATE TABLE waiting_requests (
    id TEXT PRIMARY KEY, requested_at BIGINT NOT NULL, expires_at BIGINT NOT NULL, identity TEXT NOT NULL,
    tool TEXT NOT NULL, rules TEXT NOT NULL, names TEXT NOT NULL, voters TEXT, words TEXT NOT NULL
);
CREATE INDEX waiting_requests_in_order ON waiting_requests (requested_at, id);
INSERT INTO waiting_requests (id, requested_at, expires_at, identity, tool, rules, names, words)
    SELECT id, requested_at, expires_at, identity, tool, '', '', '' FROM approvals WHERE state = 'pending';
CREATE TABLE approval_polls (id TEXT PRIMARY KEY, polled_at BIGINT NOT NULL) {compact}
"""

STEPS = (
    Migration(1, "create the tables", FORMAT_1_TABLES),
    Migration(2, "count calls with unknown tokens", _UNCOUNTED_CALLS),
    Migration(3, "refuse format-1 processes", _REFUSE_FORMAT_1),
    Migration(4, "keep the prompts that were asked about", _ASKED_PROMPTS),
    Migration(5, "keep each run's last sign of life", _SIGNS_OF_LIFE),
    Migration(6, "keep what each call has charged", _RESERVATIONS),
    Migration(7, "index requests, paused runs, grants, tags and sign-ins", _LOOK_UPS),
    Migration(8, "index the words that vouch", _SIGHTED_WORDS),
    Migration(9, "keep when a tool was last used", _TIMES_OF_USE),
    Migration(10, "keep the identity of each run", IDENTITIES),
    Migration(11, "keep the policies in force, and costs at an agent's own prices", _POLICIES_IN_FORCE),
    Migration(12, "keep freezes", FREEZES),
    Migration(13, "keep paused runs for the agents of a server", _SERVED_STATES),
    Migration(14, "index requests by time", "CREATE INDEX approvals_by_time ON approvals (requested_at, id)"),
    Migration(15, "index runs by tool, and records by time", _TOOLS_AND_TIMES),
    Migration(16, "tell when two grants are for one session", _SHARED_SESSIONS),
    Migration(17, "queue webhooks and notices", _DELIVERIES),
    Migration(18, "keep sign-ins, and the person behind a key or a grant", _SIGN_INS),
    Migration(19, "index decisions, refusals, agents and grants, and keep a grant's request", _BY_TIME_AND_AGENT),
    Migration(20, "index runs by their end", _RUNS_BY_END),
    Migration(21, "search the requests that wait, and keep when their agents polled", _WAITING),
    Migration(22, "keep the values behind reversible masks", PLACEHOLDER_TABLES),
)
