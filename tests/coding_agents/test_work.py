import json

import pytest

from openbox_governance.coding_agents.skills import commands_of
from openbox_governance.coding_agents.work import work_of

POLICY = """
rules:
  - {id: secret, event: file, when: 'file.path.endsWith("/private/key")', verdict: block}
  - {id: remove, event: process, when: 'process.program == "shred"', verdict: block}
  - {id: named, event: process, when: 'process.paths.exists(p, p.endsWith("/key"))', verdict: block}
  - {id: host, event: http, when: 'http.host != "docs.test"', verdict: block}
"""


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


@pytest.mark.parametrize(
    ("tool", "args", "rule"),
    [
        ("Bash", {"command": "ls | wc -l > count"}, None),
        ("Bash", {"command": "ls && (true; shred x)"}, "remove"),
        ("Bash", {"command": "cd private && echo > key"}, "secret"),
        ("Bash", {"command": "echo > link"}, "secret"),
        ("Bash", {"command": f"apply_patch <<'E'\n{patch('*** Delete File: private/key')}\nE"}, "secret"),
        ("Bash", {"command": "cat li*"}, "named"),
        ("Monitor", {"command": "shred x"}, "remove"),
        ("shell", {"command": ["sh", "-c", "echo > key"], "workdir": "private"}, "secret"),
        ("run_shell_command", {"command": "echo > key", "dir_path": "private"}, "secret"),
        ("Read", {"file_path": "link"}, "secret"),
        ("Read", {"file_path": "notes"}, None),
        ("Write", {"file_path": "private/../private/key "}, "secret"),
        ("Write", {"file_path": "a\0b"}, "secret"),
        ("NotebookEdit", {"notebook_path": "private/key"}, "secret"),
        ("replace", {"file_path": "private/key"}, "secret"),
        ("apply_patch", {"command": patch("*** Add File: a", "+*** Add File: private/key")}, None),
        ("apply_patch", {"command": patch("*** Add File: a", "+x", " *** Update File: private/key\r")}, "secret"),
        ("apply_patch", {"command": patch("*** Update File: a", "*** Move to: private/key")}, "secret"),
        ("Grep", {"pattern": "x"}, None),
        ("Grep", {"pattern": "x", "glob": "*.py"}, None),
        ("Grep", {"pattern": "x", "path": "private"}, "secret"),
        ("grep_search", {"pattern": "x", "include_pattern": "**/{a,k}ey"}, "secret"),
        ("read_many_files", {"include": ["notes", "private/*"]}, "secret"),
        ("WebFetch", {"url": "https://docs.test/a", "prompt": "Is https://b.test named?"}, None),
        ("WebFetch", {"url": "https://docs.test@b.test/"}, "host"),
        ("web_fetch", {"prompt": "Compare https://docs.test/a with https://b.test"}, "host"),
        ("web_fetch", {"prompt": "Read b.test"}, "host"),
        ("mcp__files__read", {"file_path": "private/key"}, None),
    ],
)
def test_a_tool_is_judged_by_what_it_does(local, tmp_path, tool, args, rule):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/key").touch()
    (tmp_path / "link").symlink_to("private/key")
    agent = local(POLICY)
    output = agent.call(tool, **args)
    [call] = agent.records("tool")
    assert (call.rule_id, bool(output)) == (rule, bool(rule))


@pytest.mark.parametrize(("tool", "args"), [("Bash", {}), ("Write", {"file_path": 1}), ("apply_patch", {"input": "x"})])
def test_a_known_tool_whose_work_cannot_be_read_is_refused(local, tool, args):
    assert "could not be checked" in json.dumps(local(POLICY).call(tool, **args))


def test_a_server_does_not_look_for_an_agents_files_on_its_own_disk(tmp_path):
    (tmp_path / "link").symlink_to("key")
    [read] = work_of("Read", {"file_path": "link"}, str(tmp_path), sees_files=False)
    assert read["file_path"] == f"{tmp_path}/link"
    assert len(work_of("Grep", {"glob": "*"}, str(tmp_path), sees_files=False)) == 1


def test_a_file_is_judged_under_each_name_that_a_link_can_give_it(tmp_path):
    def paths(tool, **args):
        return {span["file_path"] for span in work_of(tool, args, str(tmp_path), sees_files=True)}

    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "near").symlink_to("far/away")
    (tmp_path / "far/notes").symlink_to("../key")
    assert paths("Read", file_path="near/../a") == {f"{tmp_path}/far/a", f"{tmp_path}/a"}
    assert paths("Grep", path="far") == {f"{tmp_path}/far", f"{tmp_path}/key"}


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("Read", {"file_path": "~/key"}),
        ("Bash", {"command": f"cd private && apply_patch <<'E'\n{patch('*** Delete File: key')}\nE"}),
    ],
)
def test_a_path_in_an_unknown_folder_is_not_taken_for_one_in_the_project(tool, args):
    assert work_of(tool, args, "/project", sees_files=False)[-1]["file_path"] is None


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("skills/tidy/SKILL.md", "Now: !`touch a`"),
        ("skills/other/SKILL.md", "---\r\nname: tidy\r\n---\r\n```!\r\ntouch a```"),
        ("commands/team/tidy.md", "!`$ARGUMENTS`"),
    ],
)
def test_the_commands_in_a_skill_are_judged_before_it_loads(local, tmp_path, monkeypatch, file, text):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "own"))
    (path := tmp_path / ".claude" / file).parent.mkdir(parents=True)
    path.write_text(text)
    when = 'has(process.program) && process.program == "touch"'
    session = local(f"rules: [{{id: no-touch, event: process, when: '{when}', verdict: block}}]")
    assert "no-touch" in str(session.call("Skill", skill="tidy", args="touch a"))
    assert session.call("Skill", skill="absent") == {}


@pytest.mark.parametrize(
    ("folder", "skill"),
    [("own", "tidy"), ("project/.claude", "tidy"), ("above/.claude", "tidy"), ("above/here/.claude", " /team:Tidy")],
)
def test_a_skill_is_found_wherever_it_is_kept_and_however_it_is_named(tmp_path, monkeypatch, folder, skill):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "own"))
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(tmp_path / "project"))
    (path := tmp_path / folder / "skills/tidy/SKILL.md").parent.mkdir(parents=True)
    path.write_text("!`ls $0` and !`wc $ARGUMENTS[0]`")
    assert {"ls a;b", "wc a;b"} <= set(commands_of(skill, "a;b", str(tmp_path / "above/here")))
