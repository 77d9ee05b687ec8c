import builtins
import io
import os
import pickle
import re
import sqlite3
import subprocess
import sys
import threading
from os import remove
from pathlib import Path
from types import SimpleNamespace

import pytest

from openbox_governance import Governance, hooks
from openbox_governance.hooks.patches import Patches

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def no_other_holder():
    """Another test may have left a `Governance` open."""
    holders = list(hooks._owners)
    for holder in holders:
        hooks.uninstall(holder)
    yield
    for holder in holders:
        hooks.install(holder)


def governance(**options):
    return Governance(policy={"rules": []}, store=":memory:", **options)


def hooked():
    return [builtins.open, io.open, remove, os.system, subprocess.Popen.__init__, threading.Thread.start]


async def test_the_last_close_undoes_the_hooks():
    before, able = hooked(), set(os.supports_dir_fd)
    first, second = governance(), governance()
    await first.aclose()
    assert not set(hooked()) & set(before)
    await second.aclose()
    assert (hooked(), os.supports_dir_fd) == (before, able)


def test_nothing_is_installed_without_instrument():
    before = hooked()
    with governance(instrument=False):
        assert hooked() == before


def test_a_failed_install_leaves_nothing_behind(monkeypatch):
    before = hooked()
    monkeypatch.setattr(hooks.files, "wrappers", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        hooks.install(object())
    assert hooked() == before


def test_a_wrapped_builtin_still_behaves_as_one():
    with governance():
        type("Holder", (), {"make": os.mkdir})().make("made")
        assert Path("made").is_dir()
        assert pickle.loads(pickle.dumps(os.remove)) is os.remove
        assert os.open in os.supports_dir_fd
        assert open is io.open


def test_a_later_wrapper_survives_the_undo():
    owner, patches = SimpleNamespace(work=lambda: 1), Patches()
    patches.wrap(owner, "work", lambda original: lambda: original())
    owner.work = theirs = lambda: 2
    patches.undo()
    assert owner.work is theirs


def test_a_module_is_hooked_when_imported_unless_that_was_undone(monkeypatch):
    Path("hooked_late.py").touch()
    monkeypatch.syspath_prepend(os.getcwd())
    undone, standing, seen = Patches(), Patches(), []
    undone.when_imported("hooked_late", lambda _: seen.append("undone"))
    undone.undo()
    standing.when_imported("hooked_late", lambda _: seen.append("standing"))
    assert seen == []
    __import__("hooked_late")
    del sys.modules["hooked_late"]
    assert seen == ["standing"]


def test_every_row_of_the_coverage_page_names_a_test_that_exists():
    page = (ROOT / "docs/guide/coverage.md").read_text()
    rows = [line for line in page.splitlines() if re.search(r"\| *(stopped|only seen|unseen)\b", line, re.IGNORECASE)]
    assert rows
    assert [row for row in rows if "::test_" not in row] == []
    for path, name in re.findall(r"(tests/[\w/]+\.py)::(\w+)", page):
        assert f"def {name}(" in (ROOT / path).read_text(), f"{path}::{name}"


def test_every_function_that_is_patched_can_be_pickled(monkeypatch):
    for library in ("aiohttp", "asyncpg", "httpcore", "psycopg", "psycopg2", "pymysql", "redis.asyncio", "urllib3"):
        __import__(library)
    patched, real = [], hooks.patches.replacement

    def noting(owner, name, wrapper):
        patched.append((owner, name))
        return real(owner, name, wrapper)

    monkeypatch.setattr(hooks.patches, "replacement", noting)
    with governance():
        assert (sqlite3, "connect") in patched
        for function in (getattr(*place) for place in patched):
            assert pickle.loads(pickle.dumps(function)) is function
