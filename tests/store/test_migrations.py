import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from openbox_governance.audit import head, verify
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.store import StoreError, migrate_store, migrations, open_as_it_is, open_store, runs, schema
from openbox_governance.store import postgres as driver
from openbox_governance.store import sqlite as sqlite_driver
from tests.audit.trail import append, change
from tests.authoring.recording import command
from tests.store import format_1
from tests.store.format_1 import HEAD, connect, contents_of, schema_of

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
on_sqlite = pytest.mark.only_on("sqlite", "it is about the file")
on_postgresql = pytest.mark.only_on("postgresql", "it is about replicas and roles")


@pytest.fixture
def old(store_address):
    return format_1.make(store_address)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(migrations, "WAIT_SECONDS", 0)


@pytest.fixture
def add_step(monkeypatch):
    """Makes this process a later version, with one more step."""

    def add(sql="CREATE TABLE later (id {id} PRIMARY KEY)"):
        monkeypatch.setattr(schema, "STEPS", (*schema.STEPS, schema.Migration(len(schema.STEPS) + 1, "later", sql)))

    return add


def scenario(name, address):
    words = [sys.executable, "-m", "tests.store.upgrades", name, address]
    return json.loads(subprocess.run(words, check=True, env=ENVIRONMENT, stdout=subprocess.PIPE).stdout)


@contextlib.contextmanager
def other_process(code, *arguments):
    """Runs the code, which prints a line when it is ready and then reads its input."""
    words = [sys.executable, "-c", code, *arguments]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT, text=True) as process:
        yield process, process.stdout.readline().strip()


def test_steps_are_numbered_in_order():
    assert [step.number for step in schema.STEPS] == list(range(1, len(schema.STEPS) + 1))


def test_a_migrated_store_has_the_schema_of_a_new_one(old, request):
    new = request.getfixturevalue("postgres").new_schema() if "://" in old else "new.db"
    open_store(new).close()
    assert schema_of(old) != schema_of(new)
    open_store(old).close()
    assert schema_of(old) == schema_of(new)


def test_a_migration_keeps_the_record_its_saved_head_and_the_key(old):
    with open_as_it_is(old) as store:
        tag = store.tag("a")
    with open_store(old) as store:
        assert (head(store), store.tag("a")) == (HEAD, tag)
        append(store, 1)
        assert verify(store, HEAD).ok


def test_older_runs_have_no_uncounted_calls(old):
    with open_store(old) as store, store.read() as tx:
        found = tx.execute("SELECT status, uncounted_calls FROM runs ORDER BY status").fetchall()
        assert found == [("completed", 0), ("completed", 0), ("paused", 0)]


def test_an_older_run_gets_its_keys_name_or_its_top_runs_agent_as_its_identity(old):
    with connect(old) as database:
        top, below, served = sorted(run_id for (run_id,) in database.execute("SELECT run_id FROM runs").fetchall())
        database.execute(f"UPDATE runs SET agent = 'top' WHERE run_id = '{top}'")
        database.execute(f"UPDATE runs SET parent_id = '{top}', root_id = '{top}' WHERE run_id = '{below}'")
        database.execute(f"UPDATE runs SET owner = 'key key of ours' WHERE run_id = '{served}'")
    with open_store(old) as store, store.read() as tx:
        assert [runs.find(tx, run_id).identity for run_id in (top, below, served)] == ["top", "top", "key of ours"]
        (pair,) = tx.execute(
            "SELECT approvals.identity, runs.identity FROM approvals JOIN runs USING (run_id)"
        ).fetchall()
    assert pair[0] == pair[1]


def test_older_tags_get_the_start_of_their_run(old):
    with open_store(old) as store, store.read() as tx:
        found = tx.execute("SELECT run_started_at, started_at FROM run_tags JOIN runs USING (run_id)").fetchall()
    assert found and all(copied == started for copied, started in found)


def test_an_older_paused_run_is_held_by_no_process_and_outlasts_a_sweep(old):
    with open_store(old) as store:
        assert close_abandoned(store, lease_seconds=0) == 0
        with store.read() as tx:
            (run_id,) = tx.execute("SELECT run_id FROM paused").fetchone()
            run = runs.find(tx, run_id)
            assert tx.execute("SELECT run_id FROM paused_waits").fetchall() == [(run_id,)]
    assert (run.status, run.holder, run.alive_at) == ("paused", None, 0)


def test_a_store_of_this_format_takes_a_later_step_once(store_address, add_step):
    open_store(store_address).close()
    add_step()
    assert [[step.name for step in migrate_store(store_address)[1]] for _ in range(2)] == [["later"], []]
    assert contents_of(store_address)[1]["later"] == []


def test_a_step_that_fails_undoes_the_steps_before_it(old, add_step):
    before = contents_of(old)
    add_step("ALTER TABLE absent ADD COLUMN a TEXT")
    with pytest.raises(StoreError, match="absent"):
        open_store(old)
    assert contents_of(old) == before


@pytest.mark.parametrize("opener", [open_store, open_as_it_is, migrate_store])
@pytest.mark.parametrize("steps", ["value || '\n99 later'", "replace(value, '2 count', '2 other')"])
def test_a_store_with_an_unknown_step_is_refused_and_left_alone(store_address, opener, steps):
    change(store_address, f"UPDATE settings SET value = {steps} WHERE name = 'steps'")
    before = contents_of(store_address)
    with pytest.raises(StoreError, match=r"step '(99 later|2 other).*does not know\. Upgrade"):
        opener(store_address)
    assert contents_of(store_address) == before


def test_another_programs_settings_are_left_alone(store_address):
    change(store_address, "DELETE FROM settings")
    with pytest.raises(StoreError, match="another program's"):
        open_store(store_address)


def test_a_kill_at_any_statement_leaves_the_old_store_or_the_new(store_address, request):
    if "://" in store_address:
        # The catalog is read after each kill, which is slow in the database that holds every other test's tables.
        store_address = request.getfixturevalue("postgres").new_database()
    left = scenario("at_each_point", store_address)
    assert left["old"] > 30 and left["new"] > 0


@pytest.mark.only_on("sqlite", "PostgreSQL's server commits, so only the points between statements differ")
def test_a_kill_at_any_moment_leaves_the_old_store_or_the_new(store_address):
    assert sum(scenario("at_any_moment", store_address).values()) > 0


def test_processes_that_start_together_all_get_the_upgraded_store(old):
    with open_as_it_is(old) as store:
        before = verify(store).records
    assert scenario("together", old) == [0] * 8
    with open_store(old) as store:
        assert verify(store, HEAD).records == before + 8


@pytest.mark.parametrize("statement", format_1.WRITES)
def test_a_format_1_process_that_comes_back_cannot_write(old, statement):
    with connect(old) as process:
        process.execute("BEGIN")
        assert process.execute(statement).rowcount == 1
        process.execute("ROLLBACK")
    open_store(old).close()
    with connect(old) as process, pytest.raises((sqlite3.Error, psycopg.Error), match="upgrade openbox-governance"):
        process.execute(statement)


@on_postgresql
def test_a_running_format_1_replica_fails_its_health_check_and_its_prepared_writes(old):
    with connect(old) as replica:
        replica.execute(format_1.HEALTH_CHECK)
        with replica.transaction(force_rollback=True):
            replica.execute(f"PREPARE kept AS {format_1.WRITES[0]}; EXECUTE kept")
        open_store(old).close()
        for statement in (format_1.HEALTH_CHECK, "EXECUTE kept"):
            with pytest.raises(psycopg.Error, match=r"hash|upgrade"):
                replica.execute(statement)


@on_postgresql
def test_a_replica_ends_its_transaction_before_a_later_step_and_then_refuses(store, store_address, add_step):
    add_step()
    with ThreadPoolExecutor(1) as pool, connect(store_address) as watcher:
        with store.write():
            upgrade = pool.submit(migrate_store, store_address)
            while not watcher.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone():
                assert not upgrade.done()
                time.sleep(0.005)
        upgrade.result()
    for begin in (store.write, store.read):
        with pytest.raises(StoreError, match=r"migrated by another version.*restart"), begin():
            pass


@on_sqlite
def test_a_process_that_forked_refuses_a_file_that_took_a_later_step(store, store_address, add_step, impatient):
    add_step()
    with pytest.raises(StoreError, match="another process has it open"):
        migrate_store(store_address)
    append(store, 1)
    sqlite_driver._before_fork()
    sqlite_driver._after_fork()
    migrate_store(store_address)
    for _ in range(2):
        with pytest.raises(StoreError, match="migrated by another version"):
            append(store, 1)


HOLD_OPEN = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
print(connection.execute("SELECT count(*) FROM runs").fetchall(), flush=True)
sys.stdin.read()
"""
STAY_ALIVE = """
import sys
from openbox_governance.store import leases
print(leases.this_process(), flush=True)
sys.stdin.read()
"""


@on_sqlite
def test_a_file_that_an_idle_process_has_open_is_upgraded_only_once_it_has_gone(old, monkeypatch):
    before = contents_of(old)
    with other_process(HOLD_OPEN, old) as (process, _):
        with monkeypatch.context() as patched:
            patched.setattr(migrations, "WAIT_SECONDS", 0)
            with pytest.raises(StoreError, match=r"governance\.db needs an upgrade, and another process.*Stop that"):
                open_store(old)
        assert contents_of(old) == before
        assert command("audit", "verify", "--store", old).status == 0
        threading.Timer(0.1, process.kill).start()
        with open_store(old) as store:
            assert store.schema.format == schema.FORMAT


@on_sqlite
@pytest.mark.skipif(sys.platform != "linux", reason="a live process is told only through /proc")
def test_a_file_is_not_upgraded_under_the_run_of_a_process_that_forked(old, impatient):
    with other_process(STAY_ALIVE) as (process, holder):
        with connect(old) as database:
            database.execute("UPDATE runs SET status = 'running', holder = ? WHERE ended_at IS NULL", (holder,))
        with pytest.raises(StoreError, match=f"process {process.pid}, of an older version"):
            open_store(old)
    open_store(old).close()


@on_postgresql
def test_an_upgrade_gives_way_to_a_long_transaction(old, impatient, monkeypatch):
    monkeypatch.setattr(driver, "BUSY_SECONDS", 0.2)
    before = contents_of(old)
    with connect(old) as backup, backup.transaction():
        backup.execute("SELECT 1 FROM api_keys")
        with pytest.raises(StoreError, match=r"a long transaction.*Nothing was changed"):
            open_store(f"{old}&connect_timeout=5&tcp_user_timeout=5000")
    assert contents_of(old) == before


@on_postgresql
def test_a_role_that_may_not_change_tables_is_told_the_way_out_and_works_afterwards(old):
    with connect(old) as owner:
        (name,) = owner.execute("SELECT current_schema()").fetchone()
        owner.execute(f"CREATE ROLE {name} LOGIN; GRANT USAGE ON SCHEMA {name} TO {name}")
        rights = "SELECT, INSERT, UPDATE, DELETE"
        owner.execute(f"GRANT {rights} ON ALL TABLES IN SCHEMA {name} TO {name}")
        owner.execute(f"ALTER DEFAULT PRIVILEGES IN SCHEMA {name} GRANT {rights} ON TABLES TO {name}")
    limited = old.replace("postgres@", f"{name}@")
    with pytest.raises(StoreError, match=r"must be owner.*store migrate` as the role that owns them"):
        open_store(limited)
    assert command("store", "migrate", "--store", old).status == 0
    with open_store(limited) as store:
        append(store, 1)
        assert verify(store, HEAD).ok


def test_verify_head_and_doctor_read_an_old_store_and_leave_it_old(old):
    Path("openbox.yaml").write_text("version: 1")
    before = contents_of(old)
    assert command("audit", "head", "--store", old).out.strip() == HEAD
    assert command("audit", "verify", "--head", HEAD, "--store", old).status == 0
    doctor = command("doctor", "--store", old)
    assert doctor.status == 0 and "is in format 1" in doctor.out and "store migrate" in doctor.out
    assert contents_of(old) == before


@pytest.mark.parametrize("words", [("runs", "list"), ("keys", "create", "a", "--role", "agent")])
def test_other_commands_upgrade_a_file_but_never_a_shared_store(old, words):
    before = contents_of(old)
    outcome = command(*words, "--store", old)
    if "://" in old:
        assert (outcome.status, "store migrate" in outcome.err, contents_of(old)) == (2, True, before)
    else:
        assert (outcome.status, migrate_store(old)[1]) == (0, ())


def test_store_migrate_says_what_it_applied(old):
    assert "Applied step 2: count calls with unknown tokens." in command("store", "migrate", "--store", old).out
    assert command("store", "migrate", "--json", "--store", old).json() == {"format": schema.FORMAT, "applied": []}


def test_store_migrate_fills_an_empty_database_but_makes_no_file(store_address):
    outcome = command("store", "migrate", "--store", store_address)
    assert (outcome.status, "Applied step 1" in outcome.out) == ((0, True) if "://" in store_address else (2, False))


# Root may write anywhere, so the process gives that up once it has imported what it needs.
AS_A_READER = """
import os, sys, urllib.parse
from openbox_governance.audit import verify
from openbox_governance.store import StoreError, open_as_it_is, open_store
if os.geteuid() == 0:
    os.setuid(65534)
with open_as_it_is(sys.argv[1]) as store:
    assert verify(store, sys.argv[2]).ok
try:
    open_store(sys.argv[1])
except StoreError as refusal:
    print(refusal)
"""


@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o444, 0o777), (0o444, 0o555), (0o666, 0o555)])
def test_a_read_only_file_is_verified_but_not_upgraded(file_mode, folder_mode):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(format_1.make(f"{folder}/what? 100%.db"))
        before = file.read_bytes()
        file.chmod(file_mode)
        file.parent.chmod(folder_mode)
        with other_process(AS_A_READER, file, HEAD) as (_, said):
            assert "read-only for this user. Make both writable" in said
        assert (file.read_bytes(), os.listdir(folder)) == (before, [file.name])


@on_sqlite
def test_a_file_read_without_locks_is_not_trusted_once_it_has_changed(old, monkeypatch):
    monkeypatch.setattr("openbox_governance.store.sqlite_connection.is_writable", lambda path: False)
    with open_as_it_is(old) as reader:
        migrate_store(old)
        with pytest.raises(StoreError, match="written to while it was being read"):
            head(reader)


def test_an_upgrade_names_the_grants_for_one_call_that_mean_less_than_they_did(old, caplog):
    with connect(old) as database:
        database.execute("INSERT INTO grants VALUES ('for-a-call', NULL, 'pay', 'f', 's', 'ann', 1, NULL)")
    for _ in range(2):
        open_store(old).close()
    [warning] = caplog.messages
    assert "older version: for-a-call. " in warning
