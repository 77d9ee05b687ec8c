"""Header values and URL passwords in a script stay out of the record, and the script is judged as it is."""

import json
import os
import random
import shlex
import subprocess

import pytest

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.operations.local import process_views

from .scripts import Scripts

SPELLINGS = [
    *('-H "Cookie: sid=hunter2"', "-H Cookie:sid=hunter2", "-sH 'Authorization: Basic hunter2'"),
    *('-H \\\n "Authorization: Basic hunter2"', '-H "Cookie: a=hunter2; u=$USER; b=hunter2"'),
    *("-H 'Cookie: a=hunter2; b=\"hunter2\"'", '-H "Cookie: a=\\"hunter2\\"; b=${USER}hunter2"'),
    *("-sHcookie:hunter2", "--header=Authorization:\\ Basic\\ hunter2", "-H 'Cookie: a='\"$USER\"'; b=hunter2'"),
    *("-H Authorization:' Basic hunter2'", '-H "Cookie: a=$(echo b); c=hunter2"', "-H $'Cookie: a=hunter2'"),
    *("-c http.extraHeader='Proxy-Authorization: hunter2'", '-H "Cookie: a=hunter2; \\\n b=hunter2"'),
    "https://me:hunter2@example.com/",
]


def double_quoted(text):
    return '"' + "".join(f"\\{char}" if char in '\\"$`' else char for char in text) + '"'


PLACES = [
    lambda command: command,
    lambda command: f"bash -c {double_quoted(command)}",
    lambda command: f"bash -c {shlex.quote(f'bash -c {double_quoted(command)}')}",
    lambda command: f'echo "$({command})"',
    lambda command: f"# don't\ncat <<E\nIt's so\nE\n{command}",
    lambda command: f"bash <<'E'\n{command}\nE",
]


@pytest.fixture
def send(fake_core, isolated):
    """Gives the span that was sent for a script. Nothing is started."""
    fake_core.on(hook=True).block()
    with Governance(api_url=fake_core.url, api_key=fake_core.api_key) as governance:

        def send(script):
            with pytest.raises(GovernanceBlockedError), governance.activity("tool"):
                subprocess.run(["bash", "-c", script], env={"PATH": "nowhere"})
            return [event["spans"][0] for event in fake_core.events if event.get("spans")][-1]

        yield send


def judged(span):
    """All but the text of the arguments, and the paths that are read from it."""
    return [(event, view | {"args": len(view.get("args", ())), "paths": None}) for event, view in process_views(span)]


def as_written(script):
    return judged({"function": "bash", "args": ["-c", script], "cwd": os.getcwd()})


@pytest.mark.parametrize("place", PLACES)
def test_no_spelling_of_a_header_is_sent(send, place):
    for spelling in SPELLINGS:
        script = place(f"echo {spelling} kept > out; touch x")
        span = send(script)
        assert "hunter2" not in json.dumps(span), script
        assert "kept" in span["args"][1]
        assert judged(span) == as_written(script)


@pytest.mark.parametrize(
    "script", ["echo ' -H 'Cookie:; touch x; echo ' '", "eval 'Cookie:; touch x'", "ls > 'Cookie: a'"]
)
def test_what_only_looks_like_a_header_is_judged(send, script):
    span = send(script := f"{script}; echo -H 'Cookie: hunter2'")
    assert "hunter2" not in json.dumps(span)
    assert judged(span) == as_written(script)


def test_a_header_at_any_place_in_a_script_changes_nothing_that_is_judged(send):
    for seed in range(60):
        chance, script = random.Random(seed), Scripts(seed).script()
        at = chance.randrange(len(script))
        script = script[:at] + chance.choice(["Cookie:", " 'Cookie: ", ' "Cookie: ', " Cookie:"]) + script[at:]
        assert judged(send(script)) == as_written(script), script


@pytest.mark.parametrize(
    ("script", "why"), [("echo > out\udcff", "not UTF-8"), ("eval 'Cookie:; true';" * 20, "looks like a credential")]
)
def test_a_script_that_cannot_be_sent_as_it_is_is_refused_with_the_reason(isolated, script, why):
    rule = {"id": "r", "event": "file", "when": 'file.path.endsWith("/.env")', "verdict": "block"}
    with Governance(policy={"rules": [rule]}, store=":memory:") as governance:  # noqa: SIM117
        with pytest.raises(GovernanceBlockedError, match=why), governance.activity("tool"):
            subprocess.run(script, shell=True)


def test_a_header_ends_with_its_line(send):
    script = "cat <<E\nCookie:{}\nAccept: text/html\nE"
    assert send(script.format(" a=hunter2"))["args"] == ["-c", script.format("")]
