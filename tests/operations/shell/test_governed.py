"""Scripts that a governed tool hands to a real shell. `touch` is forbidden, and `openbox.yaml` is guarded."""

import os
import subprocess
from pathlib import Path

import pytest

from openbox_governance import Governance, GovernanceBlockedError

NO_TOUCH = {"id": "no-touch", "event": "process", "when": 'process.program == "touch"', "verdict": "block"}
GUARD = {
    "id": "guard",
    "event": "file",
    "when": 'file.operation != "read" && file.path.endsWith("/project/openbox.yaml")',
    "verdict": "block",
}


@pytest.fixture(autouse=True)
def project(isolated, monkeypatch):
    Path("project/src/deep").mkdir(parents=True)
    monkeypatch.chdir("project")
    Path("openbox.yaml").write_text("kept")
    Path("alias").symlink_to("openbox.yaml")
    Path("shortcut").symlink_to("src/deep")


def under(*rules):
    return Governance(policy={"rules": list(rules)}, store=":memory:")


def run(governance, script, shell="sh", **options):
    @governance.tool
    def terminal():
        command = [shell, "-c", script]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options).stdout

    return terminal()


def refusal(governance, script, shell="sh", **options):
    with pytest.raises(GovernanceBlockedError) as refused:
        run(governance, script, shell, **options)
    assert not list(Path().rglob("x"))
    assert Path("openbox.yaml").read_text() == "kept"
    return refused.value


@pytest.fixture(params=["embedded", "served"])
def governance(request):
    policy = {"rules": [NO_TOUCH, GUARD]}
    if request.param == "served":
        options = request.getfixturevalue("serving")(policy).options
    else:
        options = {"policy": policy, "store": ":memory:"}
    with Governance(**options) as governance:
        yield governance


@pytest.fixture
def store_address(tmp_path):
    return str(tmp_path / "served.db")


def test_a_forbidden_program_is_refused_however_the_script_reaches_it(governance):
    between_documents = "cat <<E\nWe don't\nE\ntouch x\ncat <<E\nIt's so\nE"
    for script in (between_documents, "env A=1 touch x", "echo 'touch x' | sh"):
        assert 'Rule "no-touch" blocks this' in str(refusal(governance, script))


def test_a_redirection_is_a_file_write(governance):
    for script in ("ls > openbox.yaml", "cd src && ls > ../alias"):
        assert 'Rule "guard" blocks this' in str(refusal(governance, script))
    run(governance, "cd src && echo new > openbox.yaml")
    assert Path("src/openbox.yaml").read_text() == "new\n"


def test_a_commit_message_in_a_here_document_is_a_constant(governance):
    env = {"PATH": os.environ["PATH"], "HOME": os.getcwd()}
    run(governance, "git init -q && git config user.name A && git config user.email a@b.test && git add alias", env=env)
    script = "git commit -m \"$(cat <<'E'\nDon't touch\nE\n)\""
    with under({**NO_TOUCH, "when": '"Don\'t touch" in process.args'}) as reading_arguments:
        assert "blocks this" in str(refusal(reading_arguments, script, env=env))
    run(governance, script, env=env)
    assert run(governance, "git log --format=%s", env=env) == "Don't touch\n"


def test_a_substitution_leaves_only_the_arguments_of_its_command_unknown(governance):
    assert "openbox.yaml" in run(governance, "ls $(pwd)")
    for program in ("ls", "pwd"):
        with under({**NO_TOUCH, "when": f'process.program == "{program}"'}) as forbidding:
            assert "blocks this" in str(refusal(forbidding, "ls $(pwd)"))
    with under({**NO_TOUCH, "when": 'process.program == "pwd" && "-P" in process.args'}) as reading_pwd:
        assert "openbox.yaml" in run(reading_pwd, "ls $(pwd)")
    with under({**NO_TOUCH, "when": 'process.program == "ls" && "-R" in process.args'}) as reading_ls:
        assert "An argument is only known when the command runs" in str(refusal(reading_ls, "ls $(pwd)"))


TOUCHING = [
    *("echo $(touch x)", "echo `touch x`", 'echo "${v:-$(touch x)}"', "cat <(touch x)", "v=$(touch x)"),
    *("f() { touch x; }; f", "trap 'touch x' EXIT", "eval touch x", "case a in a) touch x;; esac"),
    *("cat <<E\n$(touch x)\nE", "sh <<'E'\ntouch x\nE", "cat <<E | bash\ntouch x\nE", "sh <<< 'touch x'"),
    *("timeout -s INT 5 touch x", "echo x | xargs -n 1 touch", "find openbox.yaml -exec touch x ';'"),
    *("nice -n 1 nohup env -u A touch x", "env -S 'touch x'", "command touch x", "exec touch x", "time touch x"),
    *("flock src -c 'touch x'", "echo x | xargs sh -c 'touch \"$0\"'", "t\\ou'ch' x"),
]


@pytest.mark.parametrize("script", TOUCHING)
def test_a_command_inside_another_is_judged(script):
    with under(NO_TOUCH) as governance:
        assert "blocks this" in str(refusal(governance, script, "bash"))
    with under() as governance:
        run(governance, script, "bash")
    assert Path("x").exists()


@pytest.mark.parametrize("launcher", ["env A=1", "sudo -u me -E A=1", "doas -u me", "chroot .", "runuser -u me --"])
def test_a_launcher_is_judged_with_its_program_without_any_shell(launcher):
    # With no PATH, nothing could start even if the rule failed.
    with under(NO_TOUCH) as governance, pytest.raises(GovernanceBlockedError, match="blocks this"):  # noqa: SIM117
        with governance.activity("tool"):
            subprocess.run([*launcher.split(), "touch", "x"], env={"PATH": "nowhere"})


WRITING = [
    *("ls >> openbox.yaml", "ls 2>openbox.yaml >&2", "ls &> openbox.yaml", "echo a 1<> openbox.yaml", "> alias"),
    *("{ ls; } >| openbox.yaml", "cd src; cd deep; ls > ../../openbox.yaml", "cd gone; ls > openbox.yaml"),
    *("(cd src); ls > openbox.yaml", "cd shortcut && cd .. && ls > openbox.yaml", "ls > shortcut/../../openbox.yaml"),
    *("env -C src sh -c 'ls > ../openbox.yaml'", "echo $(ls > openbox.yaml)", "exec > openbox.yaml"),
]


@pytest.mark.parametrize("script", WRITING)
def test_a_redirection_is_judged_by_the_file_that_it_reaches(script):
    with under(GUARD) as governance:
        assert "blocks this" in str(refusal(governance, script, "bash"))
    with under() as governance:
        run(governance, script, "bash")
    assert Path("openbox.yaml").read_text() != "kept"


def test_a_redirection_starts_from_the_directory_of_the_process(governance):
    assert "blocks this" in str(refusal(governance, "ls > ../openbox.yaml", cwd="src"))
    through_link = {"cwd": "shortcut", "env": {**os.environ, "PWD": os.path.abspath("shortcut")}}
    assert "blocks this" in str(refusal(governance, "cd .. && ls > openbox.yaml", **through_link))


def test_a_cdpath_in_the_environment_leaves_the_directory_unknown():
    env = {"PATH": os.environ["PATH"], "CDPATH": os.path.abspath("src")}
    with under(GUARD) as governance:
        said = str(refusal(governance, "cd deep && ls > ../../openbox.yaml", env=env))
    assert "Write it as an absolute path" in said


def test_input_is_a_read_and_descriptors_are_no_files():
    with under({**GUARD, "when": "true"}) as governance:
        assert run(governance, "echo a 2>&1 </dev/null; echo b >/dev/null; echo c >/dev/stderr") == "a\n"
    with under({**GUARD, "when": 'file.operation == "read" && file.path.endsWith("/openbox.yaml")'}) as governance:
        assert "blocks this" in str(refusal(governance, "cat < alias"))


@pytest.mark.parametrize(
    ("script", "refusing", "why"),
    [
        ("v=true; $v", [NO_TOUCH, GUARD], "name or a script is only known when"),
        ("echo true | tr a b | sh", [NO_TOUCH, GUARD], "script from its standard input"),
        ("true 'a", [NO_TOUCH, GUARD], "syntax error"),
        ("env --new-option true", [NO_TOUCH, GUARD], "What env starts"),
        ("v='a[$(true)]'; echo $((v))", [NO_TOUCH, GUARD], "may run text as a command"),
        ("sh build.sh", [NO_TOUCH], "script file"),
        ('v=out; ls > "$v"', [GUARD], "path of a redirection"),
        ('v=src; cd "$v" && ls > out', [GUARD], "Write it as an absolute path"),
        ("ln -s src new && ls > new/out", [GUARD], "Make the link in a call of its own"),
        ("ls > /proc/self/cwd/out", [GUARD], "Name the file itself"),
        ("ls > /proc/.//self/cwd/out", [GUARD], "Name the file itself"),
        ("cd src && cd - && ls > out", [GUARD], "Write it as an absolute path"),
        ("CDPATH=src; cd deep && ls > out", [GUARD], "Write it as an absolute path"),
        ("find . -name *.py -o -name test_* -o -name *spec* -o -name [ab].c", [], ""),
        ('find ./* "$PWD"/src/* "$PWD/a" "$PWD" -type d', [], ""),
        *(
            (f"v=src; find {word} -type f", [NO_TOUCH, GUARD], "may become -exec. Quote it")
            for word in ("$v", "./$v", "$v.py", "*", "*e?", "-exe[abc]", "-{exec,print}", '"$@".py')
        ),
        ('find "$PWD" "$PWD" src "$PWD"', [NO_TOUCH, GUARD], "may be -exec. Start it with ./"),
        ("ls *.yaml $HOME", [], ""),
    ],
)
def test_what_is_unknown_refuses_only_the_rules_that_need_it(script, refusing, why):
    for rule in (NO_TOUCH, GUARD):
        with under(rule) as governance:
            if rule in refusing:
                said = str(refusal(governance, f"echo ran\n{script}"))
                assert "cannot be evaluated" in said
                assert why in said
            else:
                assert run(governance, f"echo ran\n{script}").startswith("ran\n")


@pytest.mark.parametrize(
    ("shell", "script", "why"),
    [
        ("bash", "ls >&'$(touch x)'", "syntax"),
        ("bash", "v='a[$(touch x)]'; [[ v -eq 1 ]]", "may run text as a command"),
        ("sh", "[[ a || touch x ]]", "syntax"),
        ("sh", "true &>/dev/null touch x", "syntax"),
    ],
)
def test_text_that_this_shell_may_run_as_a_command_is_unknown(shell, script, why):
    with under(NO_TOUCH) as governance:
        assert why in str(refusal(governance, script, shell))


def test_output_that_is_opened_again_is_a_write_of_the_file_behind_it():
    with under(GUARD) as governance:
        assert "blocks this" in str(refusal(governance, "ls 1< openbox.yaml > /dev/stdout", "bash"))


def test_after_a_link_is_made_an_absolute_path_is_unknown_too():
    with under(GUARD) as governance:
        said = str(refusal(governance, f"ln -s openbox.yaml new; ls > '{os.path.abspath('new')}'"))
    assert "Make the link in a call of its own" in said


def test_what_a_program_does_with_its_arguments_is_unseen():
    with under(NO_TOUCH, GUARD) as governance:
        run(governance, "echo changed | tee openbox.yaml; echo 'touch x' > build; chmod +x build; ./build")
    assert Path("openbox.yaml").read_text() == "changed\n"
    assert Path("x").exists()


def test_removing_a_credential_cannot_hide_a_command():
    with under(NO_TOUCH) as governance:
        assert "blocks this" in str(refusal(governance, "echo ' -H 'Cookie:; touch x; echo ' '"))


def test_a_huge_or_deep_script_is_refused_with_the_reason(governance):
    huge = ("true;" * 20_000, "a|" * 1_001, "a>b " * 3_001, ")" * 20_000, "$(" * 5_000, "true " + "a" * 600_000)
    for script in huge:
        assert "too long or too complex" in str(refusal(governance, script))
    for script in ("echo " + "$(echo " * 100 + ")" * 100, "{ " * 100 + "true" + "; }" * 100, "eval " * 100 + "true"):
        assert "nested too deeply" in str(refusal(governance, script))


def test_a_long_here_document_is_read(governance):
    text = "| it's (a) `row` of [text] |\n" * 3_000
    run(governance, f"cat > notes.md <<'E'\n{text}E")
    assert Path("notes.md").read_text() == text


def test_each_redirection_counts_against_a_limit():
    with under({"id": "few", "event": "file", "limit": {"max": 2}, "verdict": "block"}) as governance:
        assert "limit" in str(refusal(governance, "ls > a; ls > b; ls > x"))
        run(governance, "ls > a; ls > b")


def test_a_reason_is_that_of_the_field_which_the_rule_needed():
    with under(GUARD) as governance:
        assert "Write it as an absolute path" in str(refusal(governance, ". ./env.sh && ls > out"))
        assert "name or a script is only known" in str(refusal(governance, "sh build.sh; $v"))
        assert "Write it out in full" in str(refusal(governance, 'sh build.sh; ls > "$v"'))


def test_a_doubt_about_find_hides_none_of_its_plain_actions():
    with under({**NO_TOUCH, "when": 'has(process.program) && process.program == "touch"'}) as governance:
        assert "blocks this" in str(refusal(governance, "find $v -exec touch x ';'"))


def writes(most, **limit):
    return under({**GUARD, "when": 'file.operation == "write"', "limit": {"max": most, **limit}})


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("cd src; echo > out", 1),
        ("cd src; cd deep; echo > a; echo > b", 2),
        ("echo > a; echo >> ./a; echo > b", 2),
        ("a=a b=b c=c; echo > $a; echo > $b; echo > $c", 3),
        ("v=a; echo > $v; v=b; echo > $v", 2),
        ("for v in 1 2 3; do echo >> log; done", 1),
        ("for v in 1 2; do (cd new || mkdir new; echo > a); done", 2),
    ],
)
def test_a_limit_is_charged_once_for_each_file(script, files):
    with writes(files) as governance:
        run(governance, script)
        assert "limit would be passed" in str(refusal(governance, "echo > x"))


def test_a_limit_for_each_path_charges_every_path_that_a_redirection_may_have():
    with writes(1, per="file.path") as governance:
        run(governance, "cd src; echo > out")
        for path in ("out", "src/out"):
            assert "limit would be passed" in str(refusal(governance, f"echo > {path}"))


@pytest.mark.parametrize(
    "script",
    [
        *("for v in a b x; do echo > $v; done", "f() { echo > $1; }; f a; f b; f x", "f() { :; } > $v; v=x; f"),
        *("echo a b x | xargs -n 1 sh -c 'echo > $0'", "v='echo > a > b > x'; eval \"$v\""),
    ],
)
def test_a_limit_refuses_files_that_cannot_be_counted(script):
    with writes(2) as governance:
        assert "its limit cannot count" in str(refusal(governance, script))
