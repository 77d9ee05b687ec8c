import contextlib
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.run.operation import Operation, activities_for


def capped(event, when, most):
    rule = {"id": "cap", "event": event, "when": when, "limit": {"max": most}, "verdict": "block"}
    return Governance(policy={"rules": [rule]}, store=":memory:")


def went(governance, work, *args):
    try:
        with governance.activity("tool"):
            work(*args)
    except GovernanceBlockedError:
        return False
    return True


@pytest.mark.parametrize("second", ["insert into t values (1);", "replace into t values (1);"])
def test_each_statement_of_a_script_counts(second):
    one = "insert into t values (1);"
    with capped("db", "true", 3) as governance, contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table t (n)")
        scripts = [one + second, one + second, one, one]
        assert [went(governance, db.executescript, script) for script in scripts] == [True, False, True, False]
        assert db.execute("select count(*) from t").fetchone() == (3,)


def test_each_command_of_a_shell_counts():
    with capped("process", 'process.program == "touch"', 1) as governance:
        assert not went(governance, subprocess.run, ["sh", "-c", "touch a; touch b"])
        assert went(governance, subprocess.run, ["sh", "-c", "touch c"])
    assert os.listdir() == ["c"]


def test_each_deleted_path_counts_and_a_rename_counts_once():
    os.makedirs("top/a/b")
    with capped("file", "true", 2) as governance:
        assert not went(governance, shutil.rmtree, "top")
        renames = [went(governance, os.rename, *names) for names in (("top", "x"), ("x", "y"), ("y", "z"))]
        assert renames == [True, True, False]
    assert Path("y/a/b").exists()


def test_the_two_readings_of_a_url_count_once():
    def request():
        with Operation(activities_for("http"), "http", "GET", http_method="GET", http_url="http://localhost/a/../b"):
            pass

    with capped("http", "true", 2) as governance:
        assert [went(governance, request) for _ in range(3)] == [True, True, False]
