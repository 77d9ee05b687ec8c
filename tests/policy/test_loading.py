import hashlib
import subprocess
import sys
from enum import StrEnum
from pathlib import Path
from types import MappingProxyType

import pytest
from openbox_core.errors import OpenBoxConfigError

from openbox_governance.policy import Action, Decision, PolicyError, Quorum, load_policy

CLEAN = """\
version: 1
rules:
  - id: big-refund
    tool: refund
    when: args.amount > 100
    verdict: require_approval
    reason: Über 100 €.
"""


def load(text):
    Path("openbox.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_policy("openbox.yaml")


def refund(policy, tool="refund"):
    return policy.decide(Action("tool", tool, {"args": {"amount": 500}}))


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("require_approval", "Require-Approval"),
        f"---\n{CLEAN}---\n",
    ],
)
def test_a_file_saved_another_way_means_the_same(data):
    asks = ("big-refund", "Über 100 €.")
    assert refund(load(data)) == Decision("require_approval", *asks, quorums=(Quorum(*asks),))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("verdict", "verdcit", 6, 'rule "big-refund" has no key "verdcit". Did you mean "verdict"?'),
        ("args.", "arg.", 5, 'has no variable "arg". Did you mean "args"?'),
        ("require_approval", "blok", 6, 'Did you mean "block"?'),
        ("require_approval", "no", 6, "Use one of: allow, block, halt, require_approval."),
        ("version: 1", "version: 2", 1, '"version" cannot be "2"'),
        ("tool: refund", "verdict: allow", 6, 'the key "verdict" is already on line 4'),
        ("rules:", "rules:\n  - {id: big-refund, verdict: halt}", 4, "already used on line 3"),
        ("id: big-refund\n    ", "", 3, 'this rule needs the key "id"'),
        ("    verdict: require_approval\n", "", 3, 'needs the key "verdict"'),
        ("big-refund", "default", 3, "kept for the default"),
        ("tool: refund", "tool:", 4, "must be text, but it is empty"),
        ("tool: refund", "tool: []", 4, "empty list"),
        ("tool: refund", "tool: {a: b}", 4, "but it is a mapping"),
        ("tool: refund", "tool: refund, pay", 4, "as a list"),
        ("tool: refund", "tool: *_refund", 4, "If it is a glob, quote it"),
        ("tool: refund", "tool: &a [*a]", 4, "no finished anchor"),
        ("args.amount > 100", "", 5, "but it is empty"),
        ("args.amount > 100", "!args.safe && true", 5, "single quotes"),
        ("args.amount > 100", "! args.safe", 5, "single quotes"),
        ("    tool", "\ttool", 4, "not valid YAML"),
        ("100 €", "\x1b", 7, "U+001B"),
        ("rules:", "---\nrules:", 3, "one YAML document"),
        (CLEAN, "# nothing", 1, "but it is empty"),
        (CLEAN, "rules: none", 1, 'must be a list, but it is "none"'),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_refused_with_its_line_and_a_way_out(old, new, line, message):
    with pytest.raises(OpenBoxConfigError) as caught:
        load(CLEAN.replace(old, new))
    assert str(caught.value).startswith(f"openbox.yaml:{line}: ")
    assert message in str(caught.value)


def test_a_legacy_encoding_is_refused_not_guessed():
    with pytest.raises(PolicyError, match=r":7: this is not UTF-8"):
        load(CLEAN.encode("cp1252"))


@pytest.mark.parametrize("name", ["no", "on", "1.10", "010", "2024-01-01"])
def test_a_tool_name_stays_text(name):
    assert refund(load(CLEAN.replace("tool: refund", f"tool: {name}")), name).rule_id == "big-refund"


def test_an_alias_shares_a_list_of_tools():
    text = "rules:\n- {id: a, tool: &t [refund], verdict: allow}\n- {id: b, tool: *t, verdict: halt}"
    assert refund(load(text)).rule_id == "b"


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 6_000_000, "over 5 MB"),
        (BOMB, "too large"),
        (f"a: &a {'x' * 1_000_000}\nb: [{'*a, ' * 20}]", "too large"),
        ("[" * 1_000_000, "levels deep|nesting depth"),  # Some builds of libyaml refuse it first.
        ("- " * 1_000_000, "levels deep"),
    ],
    ids=["size", "aliases", "long alias", "flow", "block"],
)
def test_an_absurd_file_is_refused(text, message):
    with pytest.raises(PolicyError, match=message):
        load(text)


def test_a_source_that_cannot_be_read_says_why():
    load(CLEAN)
    loop = {}
    loop["rules"] = [loop]
    for source, message in [
        ("openbox.yml", 'Did you mean "openbox.yaml"'),
        (Path("nowhere/x"), "Create "),
        (".", "cannot be read"),
        (CLEAN, "not YAML text"),
        (3, "not int"),
        (loop, "contains itself"),
        ({"rules": {1}}, "cannot hold a set"),
    ]:
        with pytest.raises(PolicyError, match=message):
            load_policy(source)


def test_the_text_of_a_mapping_loads_as_the_same_policy():
    verdict = StrEnum("Verdict", ["halt"]).halt
    rule = MappingProxyType({"id": "a", "tool": ("no",), "when": "!(args.amount < 1)", "verdict": verdict})
    policy = load_policy({"version": 1, "rules": [rule]})
    assert refund(policy, "no").verdict == refund(load(policy.text), "no").verdict == "halt"
    assert policy.digest == hashlib.sha256(Path("openbox.yaml").read_bytes()).hexdigest()


def test_a_condition_imports_nothing_that_it_does_not_need():
    script = """
import sys
from openbox_governance.policy import Action, load_policy
load_policy({"rules": [{"id": "a", "verdict": "block"}]}).decide(Action("tool", "t", {}))
policy = load_policy({"rules": [{"id": "a", "when": "tool == 1", "verdict": "allow"}]})
assert policy.decide(Action("tool", "t", {"tool": "t"})).verdict == "block"
assert not {"cel", "re2", "tzdata"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert (done.returncode, done.stderr) == (0, "")
