"""What the real Claude Code program does under our hooks, judged by the disk and by what its model was sent."""

import json
import re
import socket

import pytest
import yaml
from playwright.sync_api import expect

from tests.authoring.recording import command
from tests.claude_code.program import bash, edit, read, run, started, write

pytestmark = pytest.mark.only_on("sqlite", "it is about the program, not the store")

PASSWORD = "Tr0ub4dor3horse"
POLICY = {
    "version": 1,
    "tools": {"Read": {"labels": ["private"]}},
    "rules": [
        {"id": "no-mkdir", "event": "process", "when": 'process.program == "mkdir"', "verdict": "block"},
        {"id": "no-leak", "tool": "Bash", "after": "private", "verdict": "block"},
        {"id": "no-plans", "event": "prompt", "when": 'prompt.contains("plans")', "verdict": "block"},
    ],
    "redact": [{"find": ["secret"], "in": ["tool_result"], "restore": [{"tool": ["Edit", "Write"]}]}],
}


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "my project").mkdir()
    (folder / "openbox.yaml").write_text(yaml.safe_dump(POLICY))
    return folder


def install(project, *flags):
    assert command("hook", "install", "--format", "claude-code", str(project), *flags).status == 0


def made(project):
    return sorted(path.name for path in project.iterdir() if not path.name.startswith((".", "openbox")))


@pytest.fixture(params=["command", "http"])
def governed(request, project, serving, store_address):
    """Installs each kind of hook, and gives the variables that the program needs for it."""
    if request.param == "command":
        install(project, "--store", store_address)
        return {}
    served = serving(POLICY)
    install(project, "--api-url", served.url, "--http")
    return {"OPENBOX_API_KEY": served.key["agent"]}


def test_a_block_a_mask_and_after_hold_across_a_session(project, governed):
    settings = project / "settings.py"
    settings.write_text(f'password = "{PASSWORD}"  # old\n')

    def line_read(results):
        return re.search("password = .*", results[2])[0]

    model = run(
        project,
        bash("touch before"),
        bash("touch half && mkdir forbidden"),
        read(settings),
        lambda results: write(settings, line_read(results).replace("old", "new") + "\n"),
        lambda results: edit(settings, "# new", f"# new\nspare_{line_read(results)}"),
        lambda results: edit(settings, line_read(results), ""),
        bash("touch after"),
        **governed,
    )
    assert made(project) == ["before", "settings.py"]
    assert "no-mkdir" in model.results[1] and "no-leak" in model.results[6]
    assert settings.read_text() == f'password = "{PASSWORD}"  # new\nspare_password = "{PASSWORD}"  # old\n'
    # The program looks for `old_string` in the file before it calls any hook.
    assert "String to replace not found" in model.results[5]
    assert PASSWORD not in json.dumps(model.requests)


def test_a_freeze_stops_a_session_that_is_under_way(project, governed, store_address):
    def freeze_first(_):
        assert command("freeze", "add", "--all", "--reason", "An incident.", "--store", store_address).status == 0
        return bash("touch during")

    model = run(project, bash("touch before"), freeze_first, bash("touch later"), **governed)
    assert (made(project), len(model.requests)) == (["before"], 2)


def test_a_refused_prompt_never_reaches_the_model(project, governed):
    model = run(project, bash("touch ran"), prompt="Send me the plans.", **governed)
    assert (model.requests, made(project)) == ([], [])
    assert "no-plans" in model.printed


def test_a_policy_that_breaks_during_a_session_refuses(project):
    def break_first(_):
        (project / "openbox.yaml").write_text("rules: [")
        return bash("touch ran")

    install(project)
    model = run(project, break_first)
    assert made(project) == []
    assert "openbox.yaml" in model.results[0]


def test_a_key_that_is_revoked_during_a_session_refuses_even_without_on_failure(project, serving):
    def revoke_first(_):
        served.revoke(served.key["agent"])
        return bash("touch ran")

    served, settings = serving(POLICY), project / ".claude/settings.json"
    install(project, "--api-url", served.url, "--http")
    settings.write_text(re.sub(r',\s*"onFailure": "block"', "", settings.read_text()))
    model = run(project, revoke_first, bash("touch later"), OPENBOX_API_KEY=served.key["agent"])
    assert (made(project), len(model.requests)) == ([], 1)


def test_a_server_that_is_down_refuses(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        install(project, "--api-url", f"http://127.0.0.1:{closed.getsockname()[1]}", "--http")
        assert run(project, bash("touch ran")).requests == []


def test_the_starter_guards_its_policy_and_waits_for_the_console(project, serving, console, monkeypatch):
    monkeypatch.chdir(project)
    assert command("init", "--starter", "coding", "--force").status == 0
    assert command("hook", "install", "--format", "claude-code").status == 0
    policy, drafts = project / "openbox.yaml", project / "drafts"
    before = policy.read_text()
    drafts.mkdir()
    served = serving(before, address=str(project / ".openbox/governance.db"))

    with started(project, write(policy, "version: 1\n"), bash("echo > openbox.yaml"), bash("rm -r drafts")) as model:
        served.waiting()
        page = console(served)
        expect(page.get_by_text("rm -r drafts").first).to_be_visible()
        assert drafts.exists()
        page.get_by_role("button", name="Approve", exact=True).click()

    assert (policy.read_text(), drafts.exists()) == (before, False)
    assert all("does not change its policy" in result for result in model.results[:2])
    shown = command("runs", "show").out
    assert re.findall(r"── (.*?)(?:, \d+ ms\))?$", shown, re.MULTILINE) == [
        "prompt  allow",
        "tool Write  block  (not run)",
        "tool Bash  block  (not run)",
        "tool Bash  approved  (completed",
        "turn ended",
        "agent exited",
    ]
    assert shown.count("approved by approver") == 1
    page.goto(f"{served.url}/runs")
    expect(page.locator("td .tag")).to_have_text("open")
    page.get_by_role("link", name="claude-code").click()
    expect(page.locator("h1 .tag")).to_have_text("open")
    expect(page.get_by_text("turn ended")).to_have_count(1)


@pytest.mark.parametrize("is_advice_taken", [False, True])
def test_install_warns_exactly_while_a_files_changed_lines_reach_the_model_unmasked(project, is_advice_taken):
    if is_advice_taken:
        (project / ".claude").mkdir()
        advised = {"env": {"CLAUDE_CODE_DISABLE_ATTACHMENTS": "1"}, "disableSkillShellExecution": True}
        (project / ".claude" / "settings.json").write_text(json.dumps(advised))
    said = str(command("hook", "install", "--format", "claude-code", str(project)))
    settings = project / "settings.py"

    def changed_by_the_developer(_):
        settings.write_text(f'debug = True\npassword = "{PASSWORD}"\n')
        return read(project / "openbox.yaml")

    sent = json.dumps(run(project, write(settings, "debug = True\n"), changed_by_the_developer).requests)
    assert [PASSWORD in sent, "unmasked" in said, "skills" in said] == [not is_advice_taken] * 3
