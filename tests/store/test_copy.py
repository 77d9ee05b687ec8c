"""`store copy`: the whole store moves, and never are both live."""

import contextlib
import json
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from openbox_governance import Governance
from openbox_governance.approvals import Approvals
from openbox_governance.audit import head, verify
from openbox_governance.cli.app import app
from openbox_governance.store import StoreError, keys, migrate_store, open_as_it_is, open_store, tables
from openbox_governance.store.copying import move_store
from tests.approvals.test_server_checkpoints import ASK, turn
from tests.audit.test_feed import drain
from tests.audit.trail import append, change
from tests.released import test_stores
from tests.serving import server_thread
from tests.store import format_1

SOURCE = "old/store.db"
pytestmark = pytest.mark.only_on("postgresql", "it is the target")


def move(target, source=SOURCE):
    return move_store(source, target, lambda *_: None)


def run(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def is_live(address):
    with contextlib.suppress(StoreError), open_store(address, create=False) as store, store.write():
        return True
    return False


async def test_keys_heads_cursors_and_a_servers_paused_run_go_on_after_the_move(store_address, tmp_path):
    (policy := tmp_path / "openbox.yaml").write_text(json.dumps({"version": 1, **ASK}))
    options, ran = {"on_approval": "pause", "checkpoints": "server"}, []
    with server_thread(str(policy), SOURCE) as old:
        async with Governance(**old.options, **options) as agent:
            run_id, (approval_id,) = await turn(agent, agent.run_scope("Pay.", can_pause=True), ran)
        Approvals(old.store).approve(approval_id, by="finance")
        saved, (had, cursor) = head(old.store), drain(old.store)
        with pytest.raises(StoreError, match="is in use"):
            move(store_address)
    assert f"Records: {len(had)}." in run("store", "copy", SOURCE, store_address).stdout
    with server_thread(str(policy), store_address) as new:
        async with Governance(api_url=new.url, api_key=old.key["agent"], **options) as agent:
            await turn(agent, agent.resume_scope(run_id, lambda _: None), ran)
        rest, found = drain(new.store, cursor)[0], verify(new.store, saved)
    assert ran == [50] and found.ok and found.records == len(had) + len(rest) and rest[0]["id"] == len(had) + 1


@pytest.mark.parametrize("number", [1, 2])
async def test_a_store_of_every_format_moves_and_its_paused_run_resumes(store_address, number):
    move(store_address, shutil.copyfile(format_1.RELEASED / f"format-{number}.db", "kept.db"))
    await test_stores.test_a_run_paused_in_every_format_resumes_with_its_masks_facts_and_totals(store_address)
    with open_store(store_address) as store:
        assert verify(store, format_1.HEAD if number == 1 else None).ok


def test_no_table_column_or_sequence_is_left_out(store_address):
    """Each table that PostgreSQL has gets rows in the source, whoever added it."""
    migrate_store(store_address)
    with format_1.connect(store_address) as target, open_store(SOURCE) as store, store.write() as source:
        here = "information_schema.columns WHERE table_schema = current_schema() AND table_name <> 'settings'"
        columns = target.execute(f"SELECT table_name, column_name, data_type FROM {here}").fetchall()
        for table in {table for table, _, _ in columns}:
            for n in (1, 2):
                values = {"text": f"é'%?{n}", "bytea": bytes([0, n]), "double precision": n / 3, "bigint": 2**62 + n}
                row = {name: values.get(kind, n) for of, name, kind in columns if of == table}
                source.execute(
                    f"INSERT INTO {table} ({','.join(row)}) VALUES ({','.join('?' * len(row))})", [*row.values()]
                )
        sequences = "SELECT 1 FROM pg_sequences WHERE schemaname = current_schema()"
        assert not target.execute(sequences).fetchall(), "`store copy` must now set this sequence's next value."
    before = format_1.contents_of(SOURCE)[1]
    assert min(move(store_address).rows.values()) >= 2
    after = format_1.contents_of(store_address)[1]
    assert len(after.pop("settings")) == len(before.pop("settings")) and after == before


def test_a_sealed_store_says_where_to_go_and_can_only_be_read(store_address, postgres):
    move(store_address.replace("postgres@", "postgres:hunter2@"), format_1.make(SOURCE))
    before = format_1.contents_of(SOURCE)
    assert "hunter2" not in repr(before)
    moved = rf"moved to postgresql://127.0.0.1:{postgres.port}/postgres, and is sealed"
    for refused in (
        lambda: Governance(policy=ASK, store=SOURCE),
        lambda: migrate_store(SOURCE),
        lambda: move(postgres.new_schema()),
        lambda: move(store_address),
        lambda: run("approvals", "grant", "--rule", "ask", "--for", "1h", "--store", SOURCE),
        lambda: run("audit", "prune", "--before", "2999-01", "--store", SOURCE),
        lambda: run("store", "after-restore", "--store", SOURCE),
    ):
        with pytest.raises(StoreError, match=moved):
            refused()
    with pytest.raises(StoreError, match="Follow the new one"):
        run("audit", "export", "--follow", "--store", SOURCE)
    assert "is sealed" in run("doctor", "--store", SOURCE).stdout
    for words in (("audit", "verify", "--head", format_1.HEAD), ("audit", "export"), ("runs", "show")):
        result = run(*words, "--store", SOURCE)
        assert result.exit_code == 0 and result.stdout
    assert "is sealed" in result.stderr and format_1.contents_of(SOURCE) == before


def test_a_process_that_had_let_go_of_the_file_cannot_go_on_in_it(store_address):
    """A process closes the file when it forks."""
    with open_store(format_1.make(SOURCE)) as store:
        store.close.__self__._disconnect()
        move(store_address)
        with pytest.raises(StoreError, match="was moved to"):
            append(store, 1)


def test_a_process_that_opened_the_target_while_it_was_empty_cannot_go_on_with_its_key(store, store_address):
    move(store_address, format_1.make(SOURCE))
    with pytest.raises(StoreError, match="Restart this process"):
        append(store, 1)


def test_a_format_1_process_blocks_the_move_and_is_refused_after_it(store_address):
    with format_1.connect(format_1.make(SOURCE)) as old:
        old.execute(format_1.HEALTH_CHECK).fetchall()
        with pytest.raises(StoreError, match="is in use"):
            move(store_address)
    move(store_address)
    with format_1.connect(SOURCE) as old:
        assert old.execute("SELECT value FROM settings WHERE name = 'format'").fetchone() != ("1",)
        for sql in format_1.WRITES:
            with pytest.raises(sqlite3.OperationalError):
                old.execute(sql)


def test_a_move_that_is_refused_or_fails_changes_neither_store(store_address, postgres, monkeypatch):
    with open_store(used := postgres.new_schema()) as store, store.write() as tx:
        keys.create(tx, "theirs", "agent")
    before = [format_1.contents_of(each) for each in (format_1.make(SOURCE), store_address, used)]
    for source, target, why in (
        (SOURCE, used, "is not empty"),
        ("none.db", store_address, "no store"),
        (store_address, SOURCE, "Give a path, then"),
        (SOURCE, "new.db", "Give a path, then"),
    ):
        with pytest.raises(StoreError, match=why):
            move(target, source)
    batches = tables._batches
    monkeypatch.setattr(tables, "_batches", lambda rows: (batch[1:] or batch for batch in batches(rows)))
    with pytest.raises(StoreError, match="differs from its source"):
        move(store_address)
    assert [format_1.contents_of(each) for each in (SOURCE, store_address, used)] == before


def test_a_value_that_postgresql_cannot_hold_is_named_by_its_table(store_address):
    change(format_1.make(SOURCE), "UPDATE grants SET granted_by = ?", "nul\0")
    with pytest.raises(StoreError, match="`grants` cannot be copied"):
        move(store_address)
    assert is_live(SOURCE) and not is_live(store_address)


_KILLED = """
import itertools, os, signal, sys
from openbox_governance.store import copying, postgres, sqlite_connection, tables

point, points, every = int(sys.argv[1]), itertools.count(), tables.of_schema()
tables.of_schema = lambda: every

def watched(commit):
    def run(connection):
        for step in (commit, lambda _: None):
            if next(points) == point:
                os.kill(os.getpid(), signal.SIGKILL)
            step(connection)
    return run

for kind in (sqlite_connection.Connection, postgres.PostgresTransaction):
    kind.commit = watched(kind.commit)
copying.move_store(*sys.argv[2:], lambda *_: None)
"""


@pytest.mark.parametrize(("point", "live"), [(0, "source"), (1, "source"), (3, None), (5, "target")])
def test_a_kill_at_any_commit_leaves_one_live_store_at_most_and_a_second_try_finishes(
    store_address, postgres, point, live
):
    """The points lie before the first commit, and after each of the three."""
    killed = subprocess.run([sys.executable, "-c", _KILLED, str(point), format_1.make(SOURCE), store_address])
    assert killed.returncode == -signal.SIGKILL
    assert (is_live(SOURCE), is_live(store_address)) == (live == "source", live == "target")
    if point in (1, 3):
        for opening in (open_store, open_as_it_is, migrate_store):
            with pytest.raises(StoreError, match="unfinished copy"):
                opening(store_address)
        open_store("another.db").close()
        with pytest.raises(StoreError, match="is not empty"):
            move(store_address, "another.db")
    if live == "source":
        with open_store(SOURCE) as store:
            append(store, 1, run_id="")
    else:
        with pytest.raises(StoreError, match="was moved to"):
            move(postgres.new_schema())
    if live != "target":
        move(store_address)
    with open_as_it_is(SOURCE) as source, open_store(store_address) as target:
        assert verify(target, head(source)).ok and not is_live(SOURCE)


def test_a_target_is_not_emptied_under_a_transaction_that_is_using_it(store, store_address, monkeypatch):
    open_store(SOURCE).close()
    monkeypatch.setattr(tables, "empty", lambda *_: pytest.fail("The target was emptied."))
    monkeypatch.setattr("openbox_governance.store.postgres.BUSY_SECONDS", 1)
    with store.write() as held, pytest.raises(StoreError, match="lock timeout"):
        held.execute("SELECT count(*) FROM settings").fetchone()
        move(store_address)
