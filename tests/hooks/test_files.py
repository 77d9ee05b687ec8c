import contextlib
import io
import os
import shutil
import sys
import tarfile
import tempfile
import threading
import time
import traceback
from os import remove as imported_early
from pathlib import Path

import coverage.python
import pytest
from openbox_core.conformance.fake_core import assert_hook_wire_shape

from openbox_governance import ApprovalRejectedError, Governance, GovernanceBlockedError, GovernanceHaltError


def under(when, verdict="block"):
    rule = {"id": "r", "event": "file", "when": when, "verdict": verdict}
    return Governance(policy={"rules": [rule]}, store=":memory:", approval_poll_interval_seconds=0.01)


def snapshot():
    return {p: (p.lstat().st_mode, p.lstat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in Path().rglob("*")}


def started(core):
    spans = [event["spans"][0] for event in core.find(hook="file_operation")]
    return [(s["file_operation"], Path(s["file_path"]).name) for s in spans if s["stage"] == "started"]


@pytest.fixture(autouse=True)
def tree(isolated):
    os.makedirs("top/vault/empty")
    for name in ("top/vault/a", "top/other", "free"):
        Path(name).write_text(name)
    os.symlink("top/vault/a", "alias")
    os.symlink("top/vault", "door")


def append(file):
    with file:
        file.write(b"more")


def at(work):
    descriptor = os.open("top/vault", os.O_RDONLY)
    try:
        work(descriptor)
    finally:
        os.close(descriptor)


A, NEW = "top/vault/a", "top/vault/new"
WRITES = {
    "open": lambda: open(A, "w").close(),
    "update": lambda: append(open(file=A, mode="r+b")),  # noqa: SIM115
    "io": lambda: append(io.open(os.fsencode(A), "ab")),  # noqa: UP020, SIM115
    "pathlib": lambda: Path(A).write_text(""),
    "touch": lambda: Path(A).touch(),
    "os.open": lambda: os.open(A, os.O_RDONLY | os.O_TRUNC),
    "dir_fd": lambda: at(lambda fd: os.open("new", os.O_CREAT, dir_fd=fd)),
    "opener": lambda: at(lambda fd: open("a", "w", opener=lambda p, f: os.open(p, f, dir_fd=fd)).close()),
    "link": lambda: Path("alias").write_text(""),
    "link and dots": lambda: Path("door/../vault/a").write_text(""),
    "named like bytecode": lambda: Path("top/vault/x.pyc").write_text(""),
    "not utf-8": lambda: open(b"top/vault/\xff", "w").close(),
    "mkstemp": lambda: tempfile.mkstemp(dir="top/vault"),
    "named temporary": lambda: tempfile.NamedTemporaryFile(dir="top/vault", delete=False).close(),
    "copy": lambda: shutil.copy("free", A),
    "tarfile": lambda: tarfile.open(NEW, "w").close(),
    "truncate": lambda: os.truncate(A, 0),
    "fifo": lambda: os.mkfifo(NEW),
}
OTHERS = {
    "remove": ("delete", lambda: os.remove(A)),
    "imported early": ("delete", lambda: imported_early(A)),
    "unlink": ("delete", lambda: Path("door/a").unlink()),
    "unlink at": ("delete", lambda: at(lambda fd: os.unlink("a", dir_fd=fd))),
    "rmdir": ("delete", lambda: os.rmdir("top/vault/empty/")),
    "rmtree above": ("delete", lambda: shutil.rmtree("top", ignore_errors=True)),
    "rename out": ("rename", lambda: os.rename(A, "out")),
    "replace in": ("rename", lambda: Path("free").replace(A)),
    "rename above": ("rename", lambda: os.rename("top", "moved")),
    "move": ("rename", lambda: shutil.move("free", NEW)),
    "mkdir": ("mkdir", lambda: os.makedirs("top/vault/x/y")),
    "hard link out": ("link", lambda: os.link(A, "out")),
    "symlink": ("link", lambda: os.symlink("free", NEW)),
    "chmod": ("chmod", lambda: os.chmod("alias", 0o600)),
    "fchmod": ("chmod", lambda: at(lambda fd: os.fchmod(fd, 0o700))),
}
CHANGES = {name: ("write", work) for name, work in WRITES.items()} | OTHERS


@pytest.mark.parametrize(("operation", "work"), CHANGES.values(), ids=CHANGES)
def test_a_refused_change_leaves_no_trace(operation, work):
    before = snapshot()
    with under(f'file.operation == "{operation}" && file.path.startsWith("{os.getcwd()}/top/vault")') as governance:
        with pytest.raises(GovernanceBlockedError, match='Rule "r" blocks'), governance.activity("tool"):
            work()
        assert snapshot() == before
        work()  # outside a run
        assert snapshot() != before


def test_a_refused_read_gives_nothing_even_if_the_refusal_is_caught():
    got = []
    with under('file.path.endsWith("vault/a")', "halt") as governance, pytest.raises(GovernanceHaltError):  # noqa: SIM117
        with governance.activity("tool"), contextlib.suppress(Exception):
            got.append(Path("alias").read_text())
    assert got == []


def test_removing_or_renaming_a_link_judges_the_link():
    with under('file.path.contains("/top/")') as governance, governance.activity("tool"):
        os.remove("alias")
        os.rename("door", "gate")
    assert sorted(os.listdir()) == ["free", "gate", "top"]


def test_one_call_gives_one_span_of_the_protocols_shape(governance, fake_core):
    with governance.activity("tool"):
        Path("free").read_text()
        os.fdopen(os.open("new", os.O_CREAT | os.O_WRONLY), "w").close()
        Path(os.devnull).write_text("")
        os.replace("new", "free")
        shutil.rmtree("top")
    assert started(fake_core) == [("read", "free"), ("write", "new"), ("rename", "new"), ("delete", "top")]
    assert not Path("top").exists()
    for event in fake_core.find(hook=True):
        assert_hook_wire_shape(event)


def test_a_large_tree_is_judged_whole_before_any_of_it_goes():
    for number in range(1100):
        Path(f"top/{number}").touch()
    with under('file.path.endsWith("vault/a")') as governance:  # noqa: SIM117
        with pytest.raises(GovernanceBlockedError, match='Rule "r" blocks'), governance.activity("tool"):
            shutil.rmtree("top")
    assert len(os.listdir("top")) == 1102


def test_a_failed_call_raises_its_own_error_and_is_recorded_as_failed(governance, fake_core):
    with governance.activity("tool"), pytest.raises(FileNotFoundError):
        os.remove("absent")
    assert fake_core.find(hook=True)[-1]["spans"][0]["error"] == "FileNotFoundError"


def test_a_path_that_cannot_be_known_is_refused():
    with under('file.path == "/x"') as governance:  # noqa: SIM117
        with pytest.raises(GovernanceBlockedError, match="cannot be evaluated"), governance.activity("tool"):
            os.rename("free", "a", dst_dir_fd=9999)


@pytest.mark.parametrize("answer", ["approve", "reject"])
def test_a_write_waits_for_its_approval(answer):
    with under('file.operation == "write"', "require_approval") as governance:
        early = []

        def decide():
            deadline = time.monotonic() + 10
            while not (waiting := governance.approvals.pending()) and time.monotonic() < deadline:
                time.sleep(0.005)
            early.append(Path("new").exists())
            getattr(governance.approvals, answer)(waiting[0].id, by="tester")

        threading.Thread(target=decide).start()
        with contextlib.suppress(ApprovalRejectedError), governance.activity("tool"):
            Path("new").write_text("")
    assert (early, Path("new").exists()) == ([False], answer == "approve")


def test_a_model_calls_work_is_only_recorded(governance, fake_core):
    fake_core.on(hook=True).block()
    with governance.model_call("Hello"):
        os.remove("free")
    assert started(fake_core) == [("delete", "free")]
    assert not Path("free").exists()


def test_imports_and_tracebacks_are_unseen(governance, fake_core, monkeypatch):
    Path("late_module.py").write_text("def fail():\n    raise KeyError('the line')\n")
    monkeypatch.syspath_prepend(os.getcwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    with governance.activity("tool"), pytest.raises(KeyError):
        try:
            __import__("late_module").fail()
        finally:
            text = traceback.format_exc()
    del sys.modules["late_module"]
    assert "raise KeyError" in text
    assert started(fake_core) == []


def test_source_that_coverage_reads_while_a_tool_runs_is_unseen():
    with under("true") as governance, governance.activity("tool"):
        assert b"import coverage.python" in coverage.python.read_python_source(__file__)


def test_raw_files_open_files_kept_functions_and_listings_are_unseen():
    kept = os.remove
    with open("log", "w") as log, under("true") as governance, governance.activity("tool"):
        io.FileIO("raw", "w").close()
        log.write("written")
        kept("free")
        assert sorted(os.listdir()) == ["alias", "door", "log", "raw", "top"]
    assert Path("log").read_text() == "written"
