"""Which command a launcher starts. These lines are only read, and never run."""

import pytest

from openbox_governance.operations.shell import effects_of
from openbox_governance.operations.shell.commands import Word
from openbox_governance.operations.shell.launchers import launches


@pytest.mark.parametrize(
    "launcher",
    [
        *("builtin", "busybox", "caffeinate -t 5", "chrt -f 5", "command -p", "exec -a name", "fakeroot -u"),
        *("ionice -c 3", "nice -n 1", "nocorrect", "noglob", "nohup", "setsid -w", "stdbuf -o L", "strace -e open"),
        *("taskset -c 0", "time -f %e", "timeout -k 1 -s INT 5", "toybox", "env -u A", "sudo -u ann -g staff"),
        "flock -w 1 held",
    ],
)
def test_a_launchers_own_options_and_operands_are_not_taken_for_its_command(launcher):
    program, *args = f"{launcher} touch x".split()
    started = launches(program, [Word.of(arg) for arg in args])
    assert [[word.text for word in child.words] for child in started] == [["touch", "x"]]


@pytest.mark.parametrize(("option", "is_known"), [("-e", True), ("-k", False), ("-H", False), ("-ek", False)])
def test_a_shell_option_that_changes_how_the_script_is_read_makes_it_unknown(option, is_known):
    commands = effects_of("bash", [option, "-c", "touch x"], ["/project"]).commands
    assert ((None, None) not in commands) == is_known
