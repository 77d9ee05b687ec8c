import json
import subprocess
from pathlib import Path

import pytest

from openbox_governance import Governance
from openbox_governance.authoring.starter import starter_names
from openbox_governance.policy import Action, load_policy
from tests.authoring.recording import command


@pytest.mark.parametrize("starter", starter_names())
def test_every_starter_passes_lint_and_its_own_tests(starter):
    assert command("init", "--starter", starter).status == 0
    assert "\ntests:\n" in Path("openbox.yaml").read_text()
    linted = command("policy", "lint", "openbox.yaml")
    assert linted.status == 0 and "know only ASCII" not in str(linted)
    assert command("policy", "test", "openbox.yaml").status == 0


def test_the_first_line_points_editors_at_a_schema_that_is_there():
    Path("conf").mkdir()
    command("init", "conf/agent.yaml")
    pointed = Path("conf/agent.yaml").read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    assert "rules" in json.loads(Path("conf", pointed).read_text())["properties"]


def test_a_policy_is_replaced_only_with_force():
    Path("openbox.yaml").write_text("mine")
    refused = command("init")
    assert (refused.status, Path("openbox.yaml").read_text()) == (2, "mine")
    assert "--force" in refused.err
    assert command("init", "--force").status == 0
    assert "big-refund" in Path("openbox.yaml").read_text()


def test_git_never_sees_the_store():
    subprocess.run(["git", "init", "-q"], check=True)
    command("init")
    command("init", "second.yaml")
    with Governance() as governance, governance.activity("look"):
        pass
    assert Path(".openbox/governance.db").exists()
    seen = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)
    assert seen.split() == ["openbox.schema.json", "openbox.yaml", "second.yaml"]


def test_misuse_says_the_way_out():
    assert 'Did you mean "basic"?' in command("init", "--starter", "basik").err
    assert "cannot be written" in command("init", "no/such/folder.yaml").err
    Path(".openbox").write_text("a file")
    assert ".openbox cannot be written" in command("init").err


@pytest.mark.parametrize("name", ["my app", 'a"b\\c', "it's: #1 (a+b)*", "é\n😀\u2028", "workspace", "${HOME}"])
def test_the_coding_starter_gets_the_projects_folder_whatever_its_name(name, monkeypatch):
    folder = Path(name).resolve()
    folder.mkdir()
    monkeypatch.chdir(folder)
    assert command("init", "agent.yaml", "--starter", "coding").status == 0
    assert command("policy", "test", "agent.yaml").status == 0

    def rule_against_deleting(path):
        values = {"process": {"program": "rm", "args": ["-r", "x"], "paths": [str(folder / path)]}}
        return load_policy("agent.yaml").decide(Action("process", "Bash", values)).rule_id

    assert rule_against_deleting("build") is None
    assert rule_against_deleting("src") == "deleting-work"
    assert rule_against_deleting("agent.yaml") == "changing-the-guards"


def test_the_coding_starter_gets_the_real_folder_behind_a_link(monkeypatch):
    real = Path("real.d").resolve()
    real.mkdir()
    Path("link").symlink_to(real)
    monkeypatch.setenv("PWD", str(Path("link").absolute()))
    monkeypatch.chdir("link")
    assert command("init", "--starter", "coding").status == 0
    assert command("policy", "test", "openbox.yaml").status == 0
    text = Path("openbox.yaml").read_text()
    assert "/real[.]d(/|$)" in text and "/link/" not in text
