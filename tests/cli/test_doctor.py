import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from openbox_governance.installing import install_command
from openbox_governance.store import open_store
from tests.authoring.recording import command


def faults(*words):
    outcome = command("doctor", "--json", *words)
    found = {check["name"]: check["message"] for check in outcome.json() if not check["ok"]}
    assert outcome.status == int(bool(found))
    return found


@pytest.fixture
def ready():
    Path("openbox.yaml").write_text("version: 1")


@pytest.fixture
def server(fake_core, monkeypatch):
    monkeypatch.setenv("OPENBOX_API_URL", fake_core.options["api_url"])
    monkeypatch.setenv("OPENBOX_API_KEY", fake_core.options["api_key"])
    return fake_core


def test_a_sound_set_up_passes_and_no_store_is_made(ready):
    outcome = command("doctor")
    assert (outcome.status, [line.split()[:2] for line in outcome.out.splitlines()]) == (
        0,
        [["ok", "policy"], ["ok", "store"], ["ok", "runtime"]],
    )
    assert os.listdir() == ["openbox.yaml"]
    assert faults("--store", ":memory:") == {}


def test_a_missing_or_broken_policy_is_found():
    assert "openbox-governance init" in faults()["policy"]
    Path("other.yaml").write_text("version: 1\nrulez: []")
    assert "other.yaml:2" in faults("--policy", "other.yaml")["policy"]


def test_a_store_that_others_can_read_is_found(ready):
    open_store("a.db").close()
    assert faults("--store", "a.db") == {}
    os.chmod("a.db", 0o644)
    assert "chmod 600" in faults("--store", "a.db")["store"]


def test_a_store_that_cannot_be_used_is_found(ready, store_address):
    with open_store(store_address) as store, store.write() as tx:
        tx.execute("UPDATE settings SET value = '99' WHERE name = 'format'")
    assert "Upgrade" in faults("--store", store_address)["store"]
    assert "not a folder" in faults("--store", "openbox.yaml/a.db")["store"]


@pytest.mark.only_on("sqlite", "it is slow, and is not about the store")
def test_a_run_that_lost_its_process_is_found_and_left_as_it_is(ready, store_address):
    dying = "import os, sys; from openbox_governance import Governance as G\n"
    dying += "with G(store=sys.argv[1]).activity('x'): os._exit(0)"
    subprocess.run([sys.executable, "-c", dying, store_address], check=True)
    for _ in range(2):
        assert "runs show" in faults("--store", store_address)["runs"]


def test_a_server_that_accepts_the_key_needs_no_policy_file(server):
    assert faults() == {}


@pytest.mark.parametrize("status", [400, 401, 503])
def test_a_failing_server_is_found_without_printing_the_key(server, monkeypatch, status):
    key = server.options["api_key"]
    monkeypatch.setenv("OPENBOX_ON_API_ERROR", "fail_open")
    server.on_validate().reply({"error": f"bad key {key}"}, status)
    said = faults()["server"]
    assert str(status) in said
    assert key not in said


def test_a_server_without_a_key_is_found(server, monkeypatch):
    monkeypatch.delenv("OPENBOX_API_KEY")
    assert "OPENBOX_API_KEY" in faults()["settings"]


def test_another_version_of_the_runtime_or_none_is_found(ready, monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: "0.0.9")
    assert f"0.0.9 is not the supported version. Run: {install_command('agent-rt==0.0.3')}" in faults()["runtime"]
    monkeypatch.setattr(metadata, "version", lambda name: metadata.distribution("not-installed"))
    assert "is not installed" in faults()["runtime"]
