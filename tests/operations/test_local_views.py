import random

import pytest

from openbox_governance.operations.local import file_views, process_views


def test_both_ends_of_a_rename_are_judged_with_all_below_them():
    span = {"file_operation": "rename", "file_path": "//a/x/..", "file_target": "/b", "file_entries": ["c"]}
    assert file_views(span) == [{"operation": "rename", "path": path} for path in ("/a", "/b", "/a/c", "/b/c")]


@pytest.mark.parametrize(
    ("span", "view"),
    [
        ({"file_operation": "open", "file_mode": "rb", "file_path": "relative"}, {"operation": "read"}),
        ({"file_operation": "open", "file_mode": "r+", "file_path": "C:/a"}, {"operation": "write", "path": "C:\\a"}),
        ({"file_operation": "shred", "file_mode": "r"}, {}),
        ({}, {}),
    ],
)
def test_another_sdks_span_gives_only_what_it_proves(span, view):
    assert file_views(span) == [view]


@pytest.mark.parametrize(
    ("script", "programs"),
    [
        ("a; b && /bin/c | d &\ne", ["a", "b", "c", "d", "e"]),
        ("a ';' \\; \"b | c\" # ; d", ["a"]),
        (">out X=1 a 2>&1 <in", ["a"]),
        ("if [ -f x ]; then (exec 'r'm x); fi", ["[", "rm"]),
        ("bash -ec -o pipefail 'a; b' c", ["bash", "a", "b"]),
        ("bash script.sh", ["bash", None]),
        ('a "$(b)"', ["b", "a"]),
        ("$A; r? x; eval b", [None, None, "eval", "b"]),
        ("a; 'b", [None]),
    ],
)
def test_a_shell_is_judged_with_each_of_its_commands(script, programs):
    views = process_views({"function": "/bin/sh", "args": ["-c", script]})
    assert [view.get("program") for event, view in views if event == "process"] == ["sh", *programs]


def test_any_json_and_any_script_give_views():
    chance = random.Random(3)
    values = [None, 1, True, "", "sh", "/a", [], [1], [[]], ["-c"], {"a": 1}]
    fields = ["file_path", "file_target", "file_entries", "file_mode", "file_operation", "function", "args"]
    fields += ["cwd", "logical_cwd", "resolved_paths"]
    for _ in range(2000):
        span = {field: chance.choice(values) for field in fields}
        views = file_views(span) + [view for _, view in process_views(span)]
        assert None not in [value for view in views for value in view.values()]
        script = "".join(chance.choices("a \r\n'\"\\;&|<>#$(=", k=10))
        assert process_views({"function": "sh", "args": ["-c", script]})[0][1]["program"] == "sh"
