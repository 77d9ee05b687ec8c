import csv
import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

from openbox_governance.cli import common
from openbox_governance.cli.app import app
from openbox_governance.store import open_store
from tests.audit.trail import append, bytes_of, change, governed, record_id, serve_customers, use

COMMAND = [sys.executable, "-m", "openbox_governance", "audit"]


@pytest.fixture
def audit(store_address):
    serve_customers(store_address)

    def run(*words, status=0):
        result = CliRunner().invoke(app, ["audit", *words, "--store", store_address], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    return run


def test_verify_exits_1_and_names_the_record(audit, store_address):
    saved = audit("head").strip()
    assert json.loads(audit("head", "--json")) == {"head": saved}
    assert "whole" in audit("verify", "--head", saved) and "--head" in audit("verify")
    change(store_address, "UPDATE records SET verdict = 'block' WHERE id = ?", third := record_id(store_address, 3))
    assert f"Record {third} " in audit("verify", status=1)
    assert json.loads(audit("verify", "--json", status=1))["record_id"] == third


def test_a_months_refunds_for_one_customer_and_who_approved_them_is_one_command(audit):
    month = f"{datetime.now(UTC):%Y-%m}"
    words = f"export --tool refund --kind tool --context customer=42 --since {month} --until {month}".split()
    audit(*words, "-o", "refunds.csv")
    (row,) = csv.DictReader(Path("refunds.csv").read_text("utf-8-sig").splitlines())
    assert (row["approver"], row["approval"], row["outcome"]) == ("risk", "approved", "completed")
    assert json.loads(row["input"])["amount"] == 250
    assert json.loads(audit(*words))["approver_reason"] == "Zelda-note"
    assert os.stat("refunds.csv").st_mode & 0o077 == 0
    audit(*words, "-o", "refunds.csv", status=2)
    assert "risk" in Path("refunds.csv").read_text("utf-8-sig")
    audit("export", "--json", "--format", "csv", status=2)


def test_a_failed_export_leaves_no_file(audit, store_address):
    change(store_address, "UPDATE records SET body = '[]' WHERE id = ?", third := record_id(store_address, 3))
    with pytest.raises(Exception, match=f"Record {third}"):
        audit("export", "-o", "all.jsonl")
    assert not os.path.exists("all.jsonl")


def test_erase_and_prune_remove_content_and_the_chain_holds(audit, store_address):
    assert "would be erased" in audit("erase", "--context", "customer=42", "--dry-run")
    assert "Zelda" in audit("export")
    assert "Old copies" in audit("erase", "--context", "customer=42", "--no-scrub")
    assert json.loads(audit("erase", "--context", "customer=42", "--json"))["scrubbed"]
    assert b"Zelda" not in bytes_of(store_address)
    assert "erased: 0." in audit("prune", "--before", "1d")
    audit("prune", "--before", "2999-01")
    assert b"Yuri" not in bytes_of(store_address)
    audit("verify")


def test_an_open_run_is_a_finding(audit, store_address):
    with governed(store_address) as governance, governance.context(customer=9), governance.run_scope():
        use(governance, "lookup")
        assert "still open" in audit("erase", "--context", "customer=9", status=1)


@pytest.mark.parametrize(("typed", "kept"), [(b"y\n", False), (b"\n", True)])
@pytest.mark.only_on("sqlite", "it is slow, and is not about the store")
def test_at_a_terminal_nothing_is_erased_without_a_yes(audit, store_address, typed, kept):
    ours, theirs = pty.openpty()
    os.write(ours, typed)
    subprocess.run([*COMMAND, "erase", "--context", "customer=42", "--store", store_address], stdin=theirs)
    os.close(ours)
    os.close(theirs)
    assert ("Zelda" in audit("export")) is kept


def test_a_missing_store_is_misuse_and_is_not_created():
    assert subprocess.run([*COMMAND, "verify"]).returncode == 2
    assert os.listdir() == []


@pytest.mark.only_on("sqlite", "it is slow, and is not about the store")
def test_a_closed_pipe_is_no_traceback(store_address):
    with open_store(store_address) as store:
        append(store, 2000)
    with subprocess.Popen([*COMMAND, "export", "--store", store_address], stdout=-1, stderr=-1) as child:
        assert child.stdout.readline()
        child.stdout.close()
        assert b"Error" not in child.stderr.read()


@pytest.mark.parametrize(("terminal", "shown"), [("0", "Working: 1 of 2"), ("1", "50%")])
def test_long_work_shows_progress_on_standard_error(monkeypatch, capsys, terminal, shown):
    monkeypatch.setattr(common, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with common.progress("Working") as report:
        report(1, 2)
    out, err = capsys.readouterr()
    assert out == "" and shown in err
