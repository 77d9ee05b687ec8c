import math
import subprocess
import sys

import pytest

from openbox_governance.policy import Action, PolicyError, load_policy
from openbox_governance.policy.conditions.checking import METHODS

ANSWERS = {"halt": True, "allow": False, "block": None}


def decide(when, **args):
    policy = load_policy({"rules": [{"id": "r", "when": when, "verdict": "halt"}]})
    return policy.decide(Action("tool", "t", {"tool": "t", "args": args}))


@pytest.mark.parametrize("value", [None, math.nan, True, "5000", [7], {"7": 7}])
@pytest.mark.parametrize(
    "when",
    [
        "args.x > 100",
        "args.x == 7",
        "7.0 != args.x",
        "!(args.x == 7)",
        "args.x in [7, 8]",
        "7 in [args.x, 8]",
        "[args.x] == [7]",
        "{'a': args.x} != {'a': 7}",
        "[args.x].exists(x, x == 7)",
        "args.x * 2 > 1",
        "-args.x == 7",
    ],
)
def test_a_value_of_the_wrong_type_never_slips_past(when, value, caplog):
    assert decide(when, x=value).verdict == decide(when).verdict == "block"
    assert not caplog.records


@pytest.mark.parametrize("value", [None, math.nan, True, 7, 7.5, [], ["7"], {}])
@pytest.mark.parametrize("when", ["args.x == '7'", "args.x != '7'", "'7' == args.x", "args.x in ['7']"])
def test_only_a_string_compares_with_a_string(when, value):
    assert "wrong type" in decide(when, x=value).reason


@pytest.mark.parametrize(
    ("when", "x", "answer"),
    [
        ("args.x == 7", 7.0, True),
        ("args.x == null", None, True),
        ("(null) != args.x", 7, True),
        ("args.x == args.x", None, None),
        ("args.x in [null, 'a']", None, True),
        ("args.x in [null, 'a']", "b", False),
        ("args.x in [null, 'a']", 1, None),
        ("null in args.x", [1, None], True),
        ("null in args.x", "a", None),
        ("'a' in args.x", "abc", None),
        ("'a' in args.x", [1, "a"], True),
        ("'x' in args", 1, True),
        ("args.x == true", 1, None),
        ("args.x == true", True, True),
        ("args.x == {'a': null, 'b': [1]}", {"a": None, "b": [1]}, True),
        ("args.x * 1.5 + 1 - 0.5 == 3.5 && args.x / 4.0 == 0.5", 2, True),
        ("args.x * 2 > 0", 2**62, None),
        ("args.x > 100", 10**400, True),
        ("args.x > 100", -(10**400), False),
        ("args.x > 100", math.inf, True),
        ("args.x[0] == args.x[1]", [10**30, 10**30 + 1], None),
        ("args.x.lowerAscii() == 'Éa' && args.x.upperAscii() == 'ÉA'", "ÉA", True),
        ("args.x.lowerAscii() == 'a'", 1, None),
        ("has(args.y) && args.y > 1", 1, False),
        ("type(args.x) == string", 1, False),
        ("type(args.x) == int", 1, True),
        ("args.x == r'\\' // a == b\n || args.x == '''a'b'''", "a'b", True),
        (
            "timestamp(args.x) + duration('1h') - timestamp(args.x) == duration('60m')",
            "2030-01-01T00:00:00Z",
            True,
        ),
        (" || ".join(f"args.x == {n}" for n in range(500)), 499, True),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_condition_means_what_it_says(when, x, answer):
    assert ANSWERS[decide(when, x=x).verdict] is answer


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("args.x > 1", "a value has the wrong type (args.x is a string)"),
        ("args['x'] == 1", "a value has the wrong type (args.x is a string)"),
        ("args.x.y == 1", "(args.x is a string)"),
        ("args.y.z == 1", "args.y is missing"),
        ("[args][0].y == 1", "the key y is missing"),
        ("args[args.x] == 1", "a key is missing"),
        ("args.x", "gives a string, not true or false"),
        ("int(args.x) > 1", "a function cannot use it"),
        ("'a'.matches(args.x)", "a function cannot use it"),
        ("context.role == 'a'", "context is missing"),
        ("1 / 0 > 1", "divides by zero"),
    ],
)
def test_a_failure_names_its_cause_but_no_value(when, cause, caplog):
    reason = decide(when, x="(hunter2").reason
    assert cause in reason
    assert "hunter2" not in reason + caplog.text


def test_an_unreadable_variable_fails_only_the_rules_that_read_it():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    rules = [
        {"id": "a", "when": "tool == 'wipe'", "verdict": "halt"},
        {"id": "b", "when": "has(args.y)", "verdict": "allow"},
    ]
    policy = load_policy({"rules": rules})
    for value, cause in [(deep, "args is nested"), ("\ud800", "valid Unicode"), (object(), "not JSON")]:
        assert cause in policy.decide(Action("tool", "t", {"tool": "t", "args": {"x": value}})).reason
        assert policy.decide(Action("tool", "t", {"tool": "wipe", "args": {"x": value}})).verdict == "halt"


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("args.x.startswith('a')", 'Did you mean "startsWith"?'),
        ("sise(args.x) > 1", 'Did you mean "size"?'),
        ("contains(args.x, 'a')", "Write value.contains(...)."),
        ("args.x == True", 'Did you mean "true"?'),
        ("args.x.all(v, true) && v", 'no variable "v"'),
        ("amount > 1", "For an argument, write args.NAME."),
        ("args.x == None", "Write null."),
        ("len(args.x) > 1", "Write size(value)."),
        ("args.x.all(1, true)", "a name first"),
        ("args.x.contains()", "It takes 1"),
        ("args.x = 1", "Write == to compare."),
        ("args.x and true", "Write &&"),
        ("not args.x", "Write !"),
        ("args.x >", "ends too early"),
        ("args.", "ends too early"),
        ("args.x.matches('(')", "unclosed group"),
        ("duration('soon') > duration('1s')", "cannot use"),
        ("has(args)", "not valid CEL"),
        ("(" * 9000 + "true" + ")" * 9000, "levels deep"),
        ("!" * 9000 + "true", "levels deep"),
        ("1" + "+1" * 9000, "levels deep"),
        ("args" + ".a" * 9000, "levels deep"),
        ("1" * 60_000, "characters long"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_in_a_condition_is_refused_at_load(when, message):
    with pytest.raises(PolicyError) as caught:
        decide(when)
    assert message in str(caught.value)


@pytest.mark.parametrize("name", [name for name in METHODS if name.startswith("get")])
def test_every_clock_method_that_loads_also_runs(name):
    assert decide(f"timestamp('2030-01-01T00:00:00Z').{name}() >= 0").verdict == "halt"


def test_the_deepest_conditions_fit_a_small_thread_stack():
    script = """
import threading
from openbox_governance.policy import Action, load_policy
def run():
    for when in ("!" * 22 + "true", "1" + "+1" * 22 + ">0", "[1].all(x, " * 22 + "true" + ")" * 22):
        policy = load_policy({"rules": [{"id": "a", "when": when, "verdict": "halt"}]})
        print(policy.decide(Action("tool", "t", {})).verdict)
threading.stack_size(1024 * 1024)
threading.Thread(target=run).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["halt"] * 3, done.stderr


@pytest.mark.parametrize("fault", [KeyboardInterrupt, TypeError, KeyError])
def test_a_fault_in_a_look_up_is_not_taken_for_an_answer(fault):
    class Facts:
        def stands(self, text):
            raise fault

    policy = load_policy({"rules": [{"id": "r", "when": "vouched('a') || true", "verdict": "allow"}]})
    with pytest.raises(fault):
        policy.decide(Action("tool", "t", {}), Facts())
