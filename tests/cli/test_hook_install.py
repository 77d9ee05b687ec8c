import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.authoring.recording import command

FILES = {"claude-code": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
BEFORE_TOOL = {"claude-code": "PreToolUse", "codex": "PreToolUse", "gemini": "BeforeTool"}
THEIRS = {
    "model": "héllo",
    "hooks": {
        "PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "./lint"}]}],
        "Notification": [],
    },
    "env": {"A": "1"},
}
POLICY = "version: 1\nrules: [{id: no-wipe, tool: wipe, verdict: block}]\n"


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "kim's $HOME project"
    folder.mkdir()
    (folder / "openbox.yaml").write_text(POLICY)
    return folder


def install(project, *flags, agent="claude-code"):
    return command("hook", "install", "--format", agent, str(project), *flags)


def settings_file(project, content, agent="claude-code"):
    path = project / FILES[agent]
    path.parent.mkdir()
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def handler(project, event="PreToolUse", agent="claude-code"):
    return json.loads((project / FILES[agent]).read_text())["hooks"][event][-1]["hooks"][0]


@pytest.mark.parametrize("agent", FILES)
def test_twice_is_the_same_as_once_and_uninstall_leaves_the_file_as_it_was(project, agent):
    before = json.dumps(THEIRS, indent=4, ensure_ascii=False).replace("\n", "\r\n") + "\r\n"
    path = settings_file(project, before, agent)
    assert install(project, agent=agent).status == 0
    once = path.read_bytes()
    assert json.loads(once)["hooks"]["PreToolUse"][0] == THEIRS["hooks"]["PreToolUse"][0]
    assert "already" in install(project, agent=agent).out
    assert path.read_bytes() == once
    assert str(path) in command("hook", "uninstall", str(project)).out
    assert path.read_bytes() == before.encode()
    assert "none of our hooks" in command("hook", "uninstall", str(project)).out


def test_another_install_replaces_ours_in_either_file_and_spares_a_handler_beside_it(project):
    install(project, "--api-url", "https://example.com", "--http")
    path = project / FILES["claude-code"]
    settings, theirs = json.loads(path.read_text()), {"type": "command", "command": "openbox-governance runs list"}
    settings["hooks"]["Stop"][0]["hooks"].append(theirs)
    path.write_text(json.dumps(settings))
    install(project, "--timeout", "20")
    assert (path.read_text().count("--timeout 20"), path.read_text().count("example.com")) == (6, 0)
    install(project, "--local")
    assert json.loads(path.read_text()) == {"hooks": {"Stop": [{"hooks": [theirs]}]}}
    assert "PreToolUse" in path.with_name("settings.local.json").read_text()


@pytest.mark.parametrize(("agent", "written"), [("claude-code", 90), ("codex", 90), ("gemini", 90_000)])
def test_the_hook_knows_the_limit_that_the_agent_gives_it(project, agent, written):
    install(project, "--timeout", "90", agent=agent)
    gate = handler(project, BEFORE_TOOL[agent], agent)
    assert (gate["timeout"], gate.get("onFailure")) == (written, "block" if agent == "claude-code" else None)
    assert "--timeout 90 " in gate["command"]


@pytest.mark.parametrize("agent", FILES)
def test_the_command_works_from_any_folder_and_imports_nothing_from_it(project, agent, tmp_path):
    assert install(project.name, agent=agent).status == 0
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "openbox_governance.py").write_text("print('{}')")
    event = {"hook_event_name": BEFORE_TOOL[agent], "session_id": "s", "cwd": str(elsewhere), "tool_name": "wipe"}
    line = handler(project, BEFORE_TOOL[agent], agent)["command"]
    sent = json.dumps(event | {"tool_input": {}, "tool_use_id": "1"})
    done = subprocess.run(["sh", "-c", line], input=sent, cwd=elsewhere, capture_output=True, text=True)
    assert '"deny"' in done.stdout and "no-wipe" in done.stdout
    assert (project / ".openbox/governance.db").exists()


def test_a_python_that_is_gone_refuses_a_call_and_does_not_keep_a_turn_going(project, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(project / "removed" / "python"))
    install(project)
    statuses = [subprocess.call(["sh", "-c", handler(project, event)["command"]]) for event in ("PreToolUse", "Stop")]
    assert statuses == [2, 1]
    assert "onFailure" not in handler(project, "Stop")


def test_no_key_is_written(project, monkeypatch):
    monkeypatch.setenv("OPENBOX_API_KEY", "obx_live_hunter2")
    for flags in ([], ["--http"]):
        assert install(project, "--api-url", "https://example.com/", *flags).status == 0
    assert handler(project)["url"] == "https://example.com/api/v1/hooks/claude-code?timeout=600"
    for flags in (
        ["--api-url", "https://kim:hunter2@example.com"],
        ["--api-url", "https://example.com?key=hunter2"],
        ["--store", "postgresql://kim:hunter2@db/openbox"],
        ["--store", "postgresql://db/openbox?password=hunter2"],
    ):
        refused = install(project, *flags)
        assert (refused.status, "hunter2" in refused.err) == (2, False)
    assert "hunter2" not in (project / FILES["claude-code"]).read_text()
    assert install(project, "--store", "postgresql://kim@db:5432/openbox").status == 0
    assert "postgresql://kim@db:5432/openbox" in shlex.split(handler(project)["command"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ['{"model": "é"}', " \n"])
def test_a_file_with_a_byte_order_mark_or_nothing_in_it_is_read(project, text, encoding):
    path = settings_file(project, text.encode(encoding))
    assert install(project).status == 0
    assert json.loads(path.read_text()).get("model") == ("é" if text.strip() else None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"url": "https://a",\n // mine\n "b": 1}', "comment at line 2"),
        ('{"a": 1,\n}', "comma after the last item"),
        ("{“a”: 1}", "U+201C"),
        ('{"a": 1', "not JSON at line 1"),
        ('{"hooks": {}, "hooks": {}}', '"hooks" twice'),
        ('{\n"a": "é"}'.encode("cp1252"), "not UTF-8 at line 2"),
        ("```json\n{}\n```", "``` lines"),
        ("[]", "one JSON object"),
        ("[" * 100_000, "nested too deeply"),
        ('{"hooks": []}', '"hooks" that is not an object'),
        ('{"hooks": {"Stop": {}}}', '"hooks.Stop" that is not a list'),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_is_left_alone_and_the_cause_is_named(project, content, cause):
    path = settings_file(project, content)
    before = path.read_bytes()
    for refused in (install(project), command("hook", "uninstall", str(project))):
        assert (refused.status, path.read_bytes()) == (2, before)
        assert cause in refused.err and str(path) in refused.err
    assert "PreToolUse" in json.loads(install(project, "--print").out)["hooks"]


def test_a_link_stays_a_link_and_a_private_file_stays_private(project):
    real = Path("dotfiles.json")
    real.write_text("{}")
    real.chmod(0o600)
    (project / ".claude").mkdir()
    (project / FILES["claude-code"]).symlink_to(real.resolve())
    install(project)
    assert ("PreToolUse" in real.read_text(), real.stat().st_mode & 0o777) == (True, 0o600)


@pytest.mark.parametrize(
    ("agent", "off"), [("claude-code", {"disableAllHooks": True}), ("gemini", {"hooksConfig": {"enabled": False}})]
)
def test_settings_that_switch_hooks_off_are_reported(project, agent, off):
    settings_file(project, json.dumps(off), agent)
    done = install(project, agent=agent)
    assert (done.status, "nothing is governed" in done.err) == (1, True)


def test_misuse_says_the_way_out_and_writes_nothing(project):
    assert "--api-url" in install(project, "--http").err
    assert "only Claude Code" in install(project, "--local", agent="codex").err
    assert "one of the two" in install(project, "--policy", "a", "--api-url", "https://example.com").err
    assert "needs a file" in install(project, "--store", ":memory:").err
    assert "init --starter coding" in install(project, "--policy", "missing.yaml").err
    (project / "broken.yaml").write_text("rules: [")
    assert "broken.yaml" in install(project, "--policy", str(project / "broken.yaml")).err
    assert not (project / ".claude").exists()
    (project / ".claude").write_text("a file")
    assert "Not a directory" in install(project).err
