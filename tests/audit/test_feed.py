"""The feed gives each record once, and refuses a cursor that it cannot honour."""

import contextlib
import json
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from openbox_governance.audit import Filter, erase, export_rows, feed
from openbox_governance.audit.cursors import BadCursor, LostCursor
from openbox_governance.audit.feed import read_page
from openbox_governance.cli import feed as feed_command
from openbox_governance.cli.app import app
from openbox_governance.store import open_store, records
from openbox_governance.store.clock import now
from tests.audit.trail import append, change, governed, serve_customers, use
from tests.serving import event, tool_start
from tests.store import format_1

on_sqlite = pytest.mark.only_on("sqlite", "this is above the store")


def drain(store, cursor="start", limit=1000):
    rows = []
    while not (page := read_page(store, cursor, limit)).is_empty:
        assert len(page.rows) <= limit
        rows += [row for row, _ in page.rows]
        cursor = str(page.cursor)
    return rows, cursor


def hashes(rows):
    return sorted(row["hash"] for row in rows)


def export(address, *words):
    result = CliRunner().invoke(app, ["audit", "export", *words, "--store", address], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def test_the_route_gives_the_exports_rows_in_pages_and_then_only_new_ones(serving, store_address):
    serve_customers(store_address)
    served, rows, cursor = serving(), [], ""
    served.evaluate(tool_start("odd", {"text": "é\u2028", "big": 10**30, "small": 1e-7}))

    def page():
        return served.get("/api/v1/records", "auditor", params={"after": cursor, "limit": 5}).json()

    while (got := page())["records"]:
        assert len(got["records"]) <= 5
        rows, cursor = rows + got["records"], got["cursor"]
    assert got["cursor"] == cursor and rows == list(export_rows(served.store, Filter()))
    served.evaluate(tool_start("later", activity_id="later"))
    assert [row["name"] for row in page()["records"]] == ["later"]
    for query, code in (({"after": cursor[:-1]}, "bad_cursor"), ({"limit": 0}, "bad_request")):
        refused = served.get("/api/v1/records", "auditor", params=query)
        assert (refused.status_code, refused.json()["code"]) == (400, code)
    change(store_address, "DELETE FROM records WHERE run_id = 'run'")
    assert page()["code"] == "lost_cursor"


def test_an_approvals_rows_have_the_agent_and_context_of_its_call_until_they_are_erased(served):
    rows = list(export_rows(served, Filter()))
    (call,) = [row for row in rows if row["verdict"] == "require_approval"]
    about = [(row["agent"], row["context"]) for row in rows if row["kind"] == "approval"]
    assert call["agent"] and about == [(call["agent"], {"customer": 42, "name": "Zelda-name"})] * 2
    erase(served, Filter(context={"customer": 42}), by="me")
    assert "Zelda" not in json.dumps(drain(served))


@on_sqlite
def test_an_approvals_rows_from_format_1_have_them_too(store_address):
    with open_store(format_1.make(store_address)) as store:
        (row,) = export_rows(store, Filter(kinds=("approval",)))
    assert row["agent"] and row["context"]["customer"] == 42


@pytest.mark.only_on("postgresql", "SQLite has one writer at a time")
def test_a_record_that_commits_after_later_ones_is_not_skipped(store):
    with store.write() as slow:
        records.lock_lane(slow, 1)
        late = records.append(slow, 1, records.Entry("slow", "start", "tool", "t", "allow", None, {}))
        append(store, 3, lane=9)
        first, cursor = drain(store)
    assert len(first) == 3 and [row["id"] for row in drain(store, cursor)[0]] == [late]


@pytest.mark.only_on("postgresql", "SQLite has one writer at a time")
@pytest.mark.parametrize("seed", [1, 2])
def test_nothing_is_skipped_or_repeated_among_slow_undone_and_erasing_writers(store, store_address, seed):
    def write(number):
        chance = random.Random(f"{seed} {number}")
        with open_store(store_address) as replica:
            for turn in range(25):
                with contextlib.suppress(InterruptedError), replica.write() as tx:
                    records.lock_lane(tx, lane := chance.choice([0, 0, 1, 7, 15, chance.randrange(16)]))
                    for each in range(chance.randint(1, 4)):
                        records.append(tx, lane, records.Entry("run", f"{number} {turn} {each}", "note", *"nvr", {}))
                    time.sleep(chance.choice([0, 0, 0.02]))
                    if chance.random() < 0.2:
                        raise InterruptedError
                if number == 0 and turn % 10 == 5:
                    erase(replica, Filter(until=now()), by="me")

    chance, rows, cursor = random.Random(seed), [], "start"
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, number) for number in range(4)]
        while not all(writer.done() for writer in writers):
            page = read_page(store, cursor, chance.choice([1, 3, 20, 500]))
            # A reader may stop after any row.
            kept = page.rows[: chance.randint(0, len(page.rows))] if chance.random() < 0.3 else page.rows
            rows += [row for row, _ in kept]
            cursor = str(kept[-1][1]) if kept else cursor
    assert [writer.result() for writer in writers] == [None] * 4 and rows
    rows += drain(store, cursor)[0]
    assert hashes(rows) == hashes(export_rows(store, Filter())) and len(rows) > 150
    by_lane = sorted((row["id"] for row in rows), key=lambda record_id: record_id // records.LANE_SIZE)
    assert by_lane == sorted(by_lane)


@on_sqlite
def test_a_cursor_is_refused_if_it_is_damaged_from_another_store_or_from_another_history(store, store_address):
    with open_store(":memory:") as other, pytest.raises(BadCursor, match="another store"):
        read_page(store, str(read_page(other).cursor))
    append(store, 20)
    cursor = drain(store)[1]
    assert read_page(store, f" {cursor}\r\n").is_empty
    for damaged in ("", "7", cursor[:-1], cursor.replace("-14-", "-13-"), "\ud800"):
        with pytest.raises(BadCursor, match="not a cursor"):
            read_page(store, damaged)
    change(store_address, "DELETE FROM records WHERE id > 15")
    for _ in ("shorter than the cursor", "as long again"):
        with pytest.raises(LostCursor, match="restored from a backup"):
            read_page(store, cursor)
        append(store, 10)


@on_sqlite
def test_a_page_of_large_records_ends_early_and_loses_none(store, monkeypatch):
    monkeypatch.setattr(feed, "PAGE_CHARACTERS", 1000)
    append(store, 5, text="x" * 600)
    assert len(read_page(store).rows) == 2 and len(drain(store)[0]) == 5


@on_sqlite
def test_a_page_costs_the_same_in_a_store_of_any_size(store):
    costs = []
    for more in (10, 2000):
        append(store, more, run_id="earlier")
        cursor, steps = drain(store)[1], []
        append(store, 100, run_id=f"run {more}")
        with store.read() as connection:
            connection.set_progress_handler(lambda steps=steps: steps.append(1), 1)
        read_page(store, cursor, 10)
        connection.set_progress_handler(None, 1)
        costs.append(len(steps))
    assert 0 < costs[1] < costs[0] * 1.1


@on_sqlite
def test_the_command_resumes_from_any_rows_cursor_or_the_one_it_prints(served, store_address):
    rows, said = export(store_address, "--after", "start")
    assert hashes(rows) == hashes(export(store_address)[0]) and said == f"Cursor: {rows[-1]['cursor']}\n"
    assert export(store_address, "--after", rows[4]["cursor"])[0] == rows[5:]
    some, said_again = export(store_address, "--after", "start", "--context", "customer=7", "--kind", "tool")
    assert [row["input"] for row in some] == [{"amount": 5}] and said_again == said
    refused = CliRunner().invoke(app, ["audit", "export", "--follow", "-o", "x", "--store", store_address])
    assert refused.exit_code == 2 and ">>" in refused.output


@on_sqlite
def test_follow_writes_each_new_record_as_it_comes(store, store_address):
    append(store, 1)
    command = [sys.executable, "-m", "openbox_governance", "audit", "export", "--follow", "--store", store_address]
    with subprocess.Popen([*command, "--kind", "tool"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["id"] == 1
            with governed(store_address) as governance:
                use(governance, "later")
            assert json.loads(process.stdout.readline())["name"] == "later"
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.communicate() == (b"", b"")


@pytest.mark.only_on("postgresql", "the database goes down")
def test_follow_waits_out_an_outage(store, postgres, monkeypatch, capsys):
    append(store, 1)
    rows = feed_command.feed_rows(store, Filter(), None, follow=True)
    assert next(rows)["id"] == 1
    append(store, 1)
    postgres.stop()
    monkeypatch.setattr(feed_command, "time", type("Clock", (), {"sleep": lambda _: postgres.start()}))
    assert next(rows)["id"] == 2 and "Waiting for it" in capsys.readouterr().err


@pytest.mark.only_on("sqlite", "this is above the store")
def test_a_signals_name_is_masked_and_erased_in_every_part_of_its_row(serving):
    served = serving({"redact": [{"find": ["email"], "in": ["record"]}]})
    for name in ("Zelda wrote from z@example.com", "Zelda wrote from z@example.com", "Zelda wrote from y@example.com"):
        assert served.evaluate(event("SignalReceived", signal_name=name)).json()["verdict"] == "allow"
    served.evaluate(event("WorkflowCompleted"))
    notes = list(export_rows(served.store, Filter(kinds=("note",))))
    assert len(notes) == 2 and "Zelda" in notes[0]["name"] and "@example.com" not in json.dumps(notes)
    erase(served.store, Filter(until=now() + 1), by="me")
    assert "Zelda" not in json.dumps(list(export_rows(served.store, Filter())))


def test_a_record_that_is_erased_while_it_is_exported_arrives_blank(store):
    append(store, 40, said="Zelda")
    rows = export_rows(store, Filter())
    next(rows)
    erase(store, Filter(until=now() + 1), by="me")
    last = list(rows)[-1]
    assert (last["id"], last["erased_by"]) == (40, 41) and "Zelda" not in json.dumps(last)


@pytest.mark.only_on("sqlite", "this is above the store")
def test_no_proof_is_read_for_csv_which_has_no_column_for_it(store, store_address):
    append(store, 2)
    statements = []
    with store.read() as tx:
        connection = type(tx)
    with pytest.MonkeyPatch.context() as patch:
        execute = connection.execute
        patch.setattr(connection, "execute", lambda tx, sql, *rest: statements.append(sql) or execute(tx, sql, *rest))
        said = CliRunner().invoke(app, ["audit", "export", "--format", "csv", "--store", store_address]).stdout
    assert len(said.splitlines()) == 3 and statements and not [sql for sql in statements if "salt" in sql]
