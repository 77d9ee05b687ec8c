import json
from enum import IntEnum, StrEnum
from pathlib import Path
from types import MappingProxyType

import pytest

from openbox_governance.engine import LivePolicy
from openbox_governance.policy import Action, PolicyError, load_policy
from openbox_governance.policy.conditions import costs
from openbox_governance.policy.lint import lint

ANSWERS = {"halt": True, "allow": False, "block": None}


def decide(when, x=None, **args):
    policy = load_policy({"rules": [{"id": "r", "when": when, "verdict": "halt"}]})
    return policy.decide(Action("tool", "t", {"args": {"x": x, **args}}))


def findings(**rule):
    Path("p.yaml").write_text(json.dumps({"rules": [{"id": "r", "verdict": "halt", **rule}]}))
    return [(finding.level, finding.message) for finding in lint("p.yaml")]


def short(value):
    return ascii(value)[:40]


@pytest.mark.parametrize(
    ("when", "x", "answer"),
    [
        ("size(args.x) > 160", "я" * 90, False),
        ("args.x.size() == 2 && size(bytes(args.x)) == 6", "я😀", True),
        (r'args.x.matches(r"\b\d{3}-\d{4}\b")', "号码是555-0100。", True),
        (r'matches(args.x, r"^\d$")', "\u0663", False),
        ('duration(args.x) > duration("24h")', "6months", None),
        *(('duration(args.x) > duration("24h")', text, None) for text in ("1h 30h", "1h30", "1d", "", "h", "9999999h")),
        ('duration(args.x) > duration("24h")', "23h60m1ns", True),
        ("timestamp(args.x).getHours() >= 17", "2026-01-05T09:00:00-12:00", True),
        ('timestamp(args.x).getHours("-12:00") == 9', "2026-01-05T09:00:00-12:00", True),
        ('timestamp(args.x).getHours("Europe/Paris") == 10', "2026-01-05T09:00:00Z", True),
        ('timestamp(args.x).getHours("Europe/Paris") == 11', "2026-07-05T09:00:00Z", True),
        ("timestamp(args.x).getHours() == 9", "2026-01-05T09:00:00", None),
        ("timestamp(args.x).getHours() == 9", "2026-02-30T09:00:00Z", None),
        ('timestamp(args.x).getHours("+01:00") == 0', "9999-12-31T23:00:00Z", None),
        ('timestamp(args.x) + duration("1ns") > timestamp(args.x)', "2026-01-05T09:00:00.999999999Z", True),
        ('timestamp(args.x) + duration("1ns") > timestamp(0)', "9999-12-31T23:59:59.999999999Z", None),
        *(("timestamp(0).getHours(args.x) >= 0", zone, None) for zone in ("localtime", "Europe", "../UTC", "+24:00")),
        ("[null, 500].exists(x, x > 100) && [500, null].exists(x, x > 100)", None, True),
        ("[null, 5].all(x, x > 100) || [5, null].all(x, x > 100)", None, False),
        ("[null, 5].exists(x, x > 100)", None, None),
        ("[500, null].exists_one(x, x > 100)", None, None),
        ("[1].exists(x, x)", None, None),
        ("(args.y > 1 || 1 || true) && !(args.y > 1 && 1 && false)", None, True),
        ('args.x.split("@")[1] == "example.com"', "kim@example.com", True),
        ('args.x.split("@")[1] == "example.com"', "kim", None),
        ('args.x.substring(1, 3) == "éb" && args.x.lastIndexOf("é") == 1', "aéb", True),
        ('args.x.join() == "a1"', ["a", 1], None),
        ('args.x.`content-type` == "a" && !has(args.x.`a.b`)', {"content-type": "a"}, True),
        ("args.x in {true: 1}", 1, None),
        ("{true: 1, 1: 2}.exists(k, k == true)", None, True),
        ("size({args.x: 1, 'a': 2}) > 0", "a", None),
        ("uint(args.x) - 1u > 0", 0, None),
        ("args.x == 9007199254740993", 9007199254740992.0, None),
        ('string(args.x) == "1234567"', 1234567.0, None),
        ('string(args.x) == "123456"', 123456.0, True),
        ("int(args.x) > 0", "1" * 10_000, None),
        ("int(args.x) > 0", "\u0663", None),
        ("type(timestamp(0)) == google.protobuf.Timestamp && type(int) == type", None, True),
        ("[[1]].all(args, args.all(args, args == 1) && args == [1]) && args.x == 2", 2, True),
        ("args.x == ['a', 1]", (StrEnum("S", ["a"]).a, IntEnum("I", ["one"]).one), True),
        ("args.x.a == 1", MappingProxyType({"a": 1}), True),
        ("size(args.x) == 1", {"\ud800": 1}, None),
    ],
    ids=short,
)
def test_a_condition_has_its_standard_meaning(when, x, answer):
    assert ANSWERS[decide(when, x).verdict] is answer


@pytest.mark.parametrize(
    ("when", "message"),
    [
        (r'args.x == "\d"', "put r before the string"),
        (r'args.x == b"\u0041"', "a backslash cannot"),
        (r'args.x == "\ud800"', "not valid Unicode"),
        (r'args.x == "\UFFFFFFFF"', "not valid Unicode"),
        *((f"args.x == {number}", "too large") for number in (2**63, f"{2**64}u", "1e999", "1.5u", "1" * 5000)),
        ("args.in == 1", 'Write ["in"]'),
        ("timestamp(args.x).getHours('Europe/Pariss') > 1", "no time zone"),
        ("timestamp(args.x) > timestamp('2030-01-01')", "no timestamp"),
        ("duration(args.x) > duration('1d')", "no duration"),
        ("args.x.split()", "It takes 1 or 2"),
        *((f"args.x.matches(r'{bad}')", "cannot use") for bad in ("(?=a)", r"(a)\1", "[z-a]", "a{2,1}", r"\<(", "a)")),
    ],
    ids=short,
)
def test_a_malformed_literal_is_refused_at_load(when, message):
    with pytest.raises(PolicyError) as caught:
        decide(when)
    assert message in str(caught.value)


# RE2 refuses these, and each answer is the one that version 0.1 gave.
RUST_PATTERNS = [
    ("(?x) a b # comment", "ab", "a b"),
    (r"(?x: a\ [b c] ) d", "a b d", "a   d"),
    (r"\u{e9}\u0041\U00000042", "éAB", "eAB"),
    (r"^\p{Script=Greek}\p{Letter}\p{greek}\p{Cyrl}\p{sc!=Han}$", "λaλяa", "λaλя号"),
    (r"[\P{ascii}]\p{White_Space}[\P{Uppercase_Letter}]", "é\u00a0a", "e a"),
    ("(?<a.b>x)(?P<c>y)", "xy", "x"),
    ("^a{1001,3500}$", "a" * 3500, "a" * 3501),
    ("^a{1001,}$", "a" * 1001, "a" * 1000),
    ("^(a{50}b){50}$", ("a" * 50 + "b") * 50, ("a" * 50 + "b") * 49),
    ("^a{2}{3}b++$", "aaaaaabb", "aaaab"),
    ("(?x) ^[a-z&&[^aeiou]]$", "b", "a"),
    ("(?ix) ^[a-z--K]$", "B", "k"),
    ("(?x) ^[a-c~~b-d]$", "d", "b"),
    ("(?x) ^[^a[0-9]]$", "b", "5"),
    ("(?R)a.", "ab", "a\r"),
    ("^{2000000}a", "a", "ba"),
    ("(?-u)a(?i)b|c", "C", "Ab"),
]
RE2_PATTERNS = [
    (r"\Qa.\E", "a.", "ab"),
    (r"^[\w-.]+$", "a-.", "a,"),
    (r"\p{^Greek}", "a", "λ"),
    ("^[^[]+a{", "ba{", "[a{"),
    (r"[]a-][[:digit:]]", "]1", "b1"),
]


@pytest.mark.parametrize(("pattern", "hit", "miss"), RUST_PATTERNS + RE2_PATTERNS, ids=short)
def test_a_pattern_in_either_syntax_keeps_its_meaning(pattern, hit, miss):
    when = f"args.x.matches(r'{pattern}')"
    assert (decide(when, hit).verdict, decide(when, miss).verdict) == ("halt", "allow")
    assert {level for level, _ in findings(when=when)} <= {"note"}


@pytest.mark.parametrize(
    ("pattern", "both", "neither", "only_one"),
    [
        ("^[a-z&&[^aeiou]]", "b]", "a", ["b", "a]"]),
        ("[a;&&|a]", "a", "b", [";", "&"]),
        ("x|[;&&|]", "x", "b", [";"]),
        ("^[a[0-9]]", "a]", "b", ["5", "[]"]),
        ("^[--a]$", "-", "b", ["A"]),
        ("^a{1, 2}", "a{1, 2}", "b", ["aa"]),
        (r"\<rm\>", "<rm>", "firm", ["x rm y"]),
        (r"\<\/b\>", "</b> a/b", "b", ["</b>"]),
        (r"\b{start}rm", "a{start}rm", "firm", ["rm"]),
    ],
    ids=short,
)
def test_a_pattern_with_two_readings_blocks_where_they_disagree(pattern, both, neither, only_one):
    for when in (f"args.x.matches(r'{pattern}')", "args.x.matches(args.pattern)"):
        assert {decide(when, text, pattern=pattern).verdict for text in only_one} == {"block"}
    when = f"args.x.matches(r'{pattern}')"
    assert (decide(when, both).verdict, decide(when, neither).verdict) == ("halt", "allow")
    [warning] = [message for level, message in findings(when=when) if level == "warning"]
    assert "read it differently" in warning


@pytest.mark.parametrize(
    "when",
    [
        *(f"args.x.matches(r'{text}')" for text in (r"\p{Emoji}", r"(?x) \<a", "(?mR)a$", "a{2000000}")),
        *(f"duration(args.x) > duration('{text}')" for text in ("6months", "1h 30m", "10000000h")),
        "args.x != '' && timestamp(0) > timestamp('2016-12-31T23:59:60Z')",
        "args.x != '' && timestamp(0) > timestamp('9999-12-31 23:59:59-01:00')",
    ],
)
def test_what_used_to_load_but_has_no_meaning_loads_with_a_warning_and_blocks(when):
    assert decide(when, "1h").verdict == "block"
    [(level, message)] = findings(when=when)
    assert level == "warning" and '"when" of rule "r" blocks whenever it reaches' in message


@pytest.mark.parametrize(
    ("pattern", "note"),
    [
        *((text, "only ASCII") for text in (r"\w", r"[\d.]", r"\S\s", r"a\b", r"\Qa\E\d")),
        (r"\pC", "not assigned"),
        *((text, None) for text in (r"\\d", "[0-9]", r"\p{Nd}", "(?x) a")),
    ],
)
def test_lint_notes_a_pattern_that_may_surprise(pattern, note):
    test = f"args.x.matches(r'{pattern}')"
    for rule in ({"when": test}, {"limit": {"max": 1, "sum": f"{test} ? 1 : 0"}}):
        assert [(level, note in message) for level, message in findings(**rule)] == [("note", True)] * bool(note)


@pytest.mark.parametrize(
    ("pattern", "answer"),
    [
        ("(?x) h u", True),
        ("^u", False),
        *(
            (text, None)
            for text in ("(hunter2", r"\p{hunter2}", "[a&&[^b]]", "a" * 10_001, r"\pL{999}", "a{999999}", 1)
        ),
        ("[" * 5000, None),
    ],
    ids=short,
)
def test_a_computed_pattern_is_bounded_and_never_logged(pattern, answer, capfd):
    decision = decide("args.x.matches(args.pattern)", "hunter2", pattern=pattern)
    assert ANSWERS[decision.verdict] is answer
    assert "hunter2" not in decision.reason
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "when",
    [
        "args.list.all(a, args.list.all(b, true))",
        "args.list.all(a, !args.list.exists(b, a == null)) || true",
        "args.list.all(a, a in args.list)",
        "args.list.all(a, args.text.contains('a'))",
        "args.list.all(a, args.map.exists(key, true))",
        "args.list.all(a, string(a) in args.map)",
        "size(args.list.map(a, args.text + 'a')) > 0",
        "args.list.map(a, args.list) == args.list.map(a, args.list)",
        "args.list.all(a, !'x'.matches('y' + string(a)))",
        "args.text.matches('a{' + '900}')",
    ],
)
def test_work_that_multiplies_is_refused(when, monkeypatch):
    values = {"list": list(range(1000)), "text": "a" * 10_000, "map": dict.fromkeys(map(str, range(1000)))}
    monkeypatch.setattr(costs, "MAX_STEPS", 50_000)
    assert "steps for values of this size" in decide(when, **values).reason
    assert decide("args.list.all(a, a < size(args.text) && args.text.startsWith('a'))", **values).verdict == "halt"


def test_a_long_list_can_still_be_checked_item_by_item():
    assert decide("args.x.all(to, to.endsWith('.com'))", ["a@example.com"] * 100_000).verdict == "halt"


@pytest.mark.parametrize("when", ["args.x.replace('a', args.x) != ''", "args.x.split('').join(args.x) != ''"])
def test_a_text_cannot_be_blown_up(when):
    assert decide(when, "a" * 1000).verdict == "halt"
    assert "would make a text of over" in decide(when, "a" * 5000).reason


@pytest.mark.parametrize(
    ("pattern", "misses"),
    [
        *((text, True) for text in (r"\b密码\b", r"café\b", r"\b(?i:pin|пароль|key) ", r"(café|tea)\b")),
        *((text, False) for text in (r"\bnaïve\b", r"(^|\PL)пароль($|\PL)", r"é\\b", r"\b\d+\b €")),
    ],
    ids=short,
)
def test_a_word_edge_that_misses_ordinary_text_is_warned_of_at_load(pattern, misses, caplog):
    warnings = [message for level, message in findings(when=f"args.x.matches(r'{pattern}')") if level == "warning"]
    LivePolicy("p.yaml")
    assert len(warnings) == len(caplog.messages) == misses
    assert all("misses ordinary text" in message for message in caplog.messages)
