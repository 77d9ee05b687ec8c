"""What `scripts/test` does about a missing program and the coverage floor, shown on a small project."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.measuring import CAN_MEASURE

CONFTEST = """
pytest_plugins = ["tests.needs"]

def pytest_configure():
    from tests import needs
    needs.FOLDERS = ()
"""
PACKAGE = """
def sign(number):
    word = "plus"
    if number < 0:
        word = "minus"
    return word
"""
TESTS = """
import pytest
from openbox_governance import sign
from tests import needs

@pytest.fixture(scope="session")
def server():
    return needs.program("initdb", "PostgreSQL")

def test_minus():
    assert sign(-1) == "minus"

def test_plus():
    assert sign(1) == "plus"

@pytest.mark.parametrize("case", [1, 2])
def test_service(server, case):
    pass

def test_another_service():
    needs.program("redis-server", "Redis")

def test_other_skip():
    pytest.skip("for another reason")
"""
measures = pytest.mark.skipif(not CAN_MEASURE, reason="SlipCover has no build for this Python")


@pytest.fixture
def run(tmp_path):
    (tmp_path / "openbox_governance").mkdir()
    files = {"conftest.py": CONFTEST, "openbox_governance/__init__.py": PACKAGE, "test_it.py": TESTS, "pytest.ini": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def run(*args, **variables):
        paths = os.pathsep.join([str(tmp_path), str(Path(__file__).parent.parent), *sys.path])
        env = {"PATH": str(tmp_path), "PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables}
        command = [sys.executable, "-m", "pytest", "-p", "xdist", "-p", "tests.measuring", *args]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def test_a_laptop_is_told_what_was_skipped_and_how_to_get_it_and_has_no_floor(run):
    status, said = run("-n", "1", "-k", "not plus")
    assert status == 0, said
    *_, floor, title, postgres, redis, _ = (" ".join(line.strip("=").split()) for line in said.splitlines())
    assert "The floor of 95% was not applied" in floor
    assert title == "3 tests skipped for what is not installed"
    assert postgres == "PostgreSQL 2 tests apt install postgresql or brew install postgresql@17"
    assert redis == "Redis 1 test apt install redis-server or brew install redis"


def test_in_ci_a_missing_program_fails(run):
    status, said = run(CI="true")
    assert status == 1
    assert "Missing: PostgreSQL. Run: apt install postgresql" in said
    assert "1 failed, 2 passed, 1 skipped, 2 errors" in said


@measures
def test_a_branch_that_no_test_takes_fails_the_floor_though_every_line_ran(run):
    status, said = run("-k", "minus or other_skip")
    assert status == 1
    assert "That fails the floor of 95%" in said


@measures
def test_the_workers_parts_add_up_and_a_file_that_is_never_imported_counts(run, tmp_path):
    status, said = run("-n", "2", "-k", "minus or plus")
    assert (status, "Coverage is 100.00%. That meets" in said) == (0, True), said
    (tmp_path / "openbox_governance" / "unused.py").write_text("unused = 1\n")
    status, said = run("-k", "minus or plus")
    assert (status, "unused.py" in said) == (1, True), said
