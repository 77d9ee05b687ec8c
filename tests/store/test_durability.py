import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from openbox_governance import OpenBoxError
from openbox_governance.audit import Filter, export_rows, list_runs, verify
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.store import StoreError, open_store
from tests.audit.trail import append, change, governed


def after(scenario, address):
    """The calls that ran, and the outcome of each call in the record."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    script = Path(__file__).with_name("crashes.py")
    subprocess.run([sys.executable, script, scenario, address], check=True, env=environment)
    with open_store(address) as store:
        close_abandoned(store)
        assert verify(store).ok
        assert all(run.ended_at for run in list_runs(store, Filter()))
        recorded = {row["input"]["id"]: row["outcome"] for row in export_rows(store, Filter(kinds=("tool",)))}
    return Path("ran").read_text().split(), recorded


def test_four_processes_append_one_valid_chain_and_lose_nothing(store_address):
    ran, recorded = after("together", store_address)
    assert len(ran) == 200
    assert recorded == dict.fromkeys(ran, "completed")


@pytest.mark.skipif(sys.platform != "linux", reason="a dead process is told at once only through /proc")
@pytest.mark.only_on("sqlite", "slow, and test_replicas.py kills a writer of PostgreSQL")
def test_after_100_kills_the_chain_verifies_and_no_tool_ran_without_its_record(store_address):
    ran, recorded = after("killed", store_address)
    assert len(ran) > 20
    assert {recorded.get(call) for call in ran} == {"completed", "outcome unknown"}
    assert {call for call, outcome in recorded.items() if outcome == "completed"} <= set(ran)


@pytest.mark.parametrize("on_api_error", ["fail_closed", "fail_open"])
@pytest.mark.parametrize(
    "obstacle",
    ["BEGIN IMMEDIATE", "CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT RAISE(FAIL, 'disk is full'); END"],
)
def test_a_store_that_cannot_be_written_refuses_the_action(tmp_path, obstacle, on_api_error):
    address, ran = str(tmp_path / "s.db"), []
    with (
        governed(address, on_api_error=on_api_error, timeout_seconds=0.5) as governance,
        closing(sqlite3.connect(address)) as other,
        pytest.raises(OpenBoxError, match="store"),
        governance.run_scope(),
    ):
        other.execute(obstacle)
        with governance.activity("work", {}):
            ran.append(1)
    assert ran == []


def test_the_store_is_private_to_its_owner(tmp_path):
    with open_store(tmp_path / "new" / "s.db") as store:
        append(store, 1)
        assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "new").iterdir()] == [0o600] * 3


def test_a_newer_format_is_refused(store_address):
    change(store_address, "UPDATE settings SET value = '99' WHERE name = 'format'")
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        open_store(store_address)


def test_a_file_that_is_no_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("notes " * 100)
    with pytest.raises(StoreError, match="not a database"):
        open_store(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "notes " * 100


def test_a_closed_store_says_so(store_address):
    with open_store(store_address) as store:
        pass
    with pytest.raises(StoreError, match="closed"):
        append(store, 1)
