"""Generated conditions and values, judged by us and by Google's C++ implementation of CEL.

Set CEL_CASES for a longer run, and CEL_SEED for other cases.
"""

import os
import random
import re
import sys
from collections import Counter

import pytest

from openbox_governance.policy.conditions import Bindings, Condition, InvalidCondition, Undecidable
from openbox_governance.policy.conditions.checking import FUNCTIONS, METHODS

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 15), reason="cel-expr-python has no wheel for Python 3.15")

CASES = int(os.environ.get("CEL_CASES", "5000"))
ARGS = frozenset({"args"})
GETTERS = [name for name in METHODS if name.startswith("get")]
ORDERS = ["==", "!=", "<", "<=", ">", ">="]

# <X> stands for an expression of the kind X. For each kind: the forms that end it, and those that go on.
GRAMMAR = {
    "bool": (
        ["true", "false", "args.flag", "has(args.maybe)", "args.any == null", "null != args.any"],
        [
            *("!<bool>", "<bool> && <bool>", "<bool> || <bool>", "<bool> || <bool> && <bool>", "<bool> == <bool>"),
            *(f"<{kind}> <order> <{kind}>" for kind in ("int", "uint", "double", "text", "bytes", "time", "span")),
            *("<int> <order> <double>", "<uint> <order> <int>", "<double> <order> <uint>", "<bool> <order> <bool>"),
            *("<int> in <ints>", "<text> in <texts>", "<text> in <map>", "<double> in <ints>", "null in <ints>"),
            *("args.any in [null, <int>]", "<ints> == <ints>", "<map> != <map>", "has(<map>.a)", "bool(<truth>)"),
            *("<text>.contains(<text>)", "<text>.startsWith(<text>)", "<text>.endsWith(<text>)"),
            *("<text>.matches(<pattern>)", "matches(<text>, <pattern>)", "type(args.any) == <type>"),
            *(f"<ints>.{macro}(x, x <order> <int>)" for macro in ("all", "exists", "exists_one")),
            *("<map>.exists(k, k == <text>)", "<ints>.all(x, <ints>.exists(y, x <order> y) || 6 / x > 1)"),
            *("<ints>.exists(x, [x, 1].all(x, x > 0) && x > 1)", "type(<int>) == type(<double>)"),
        ],
    ),
    "int": (
        ["0", "1", "2", "-3", "0x1F", "args.int", "args.small", "args.small", "9223372036854775807"],
        [
            *("<int> <sum> <int>", "<int> % <int>", "<int> <sum> <int> <sum> <int>", "-<int>", "<ints>[<place>]"),
            *("size(<text>)", "<bytes>.size()", "size(<ints>)", "size(<map>)", "<map>.a", "<map>[<text>]"),
            *("int(<double>)", "int(<uint>)", "int(<figure>)", "int(<time>)", "dyn(<int>)", "<bool> ? <int> : <int>"),
            *("<text>.indexOf(<text>)", "<text>.indexOf(<text>, <place>)", "<text>.lastIndexOf(<text>)"),
            *("<text>.lastIndexOf(<text>, <place>)", "{1: 2, true: 3, 2u: 4}[<place>]"),
            *(f"<time>.{name}({zone})" for name in GETTERS for zone in ("", "<zone>")),
            *(f"<span>.get{unit}()" for unit in ("Hours", "Minutes", "Seconds", "Milliseconds")),
        ],
    ),
    "uint": (
        ["0u", "1u", "7U", "18446744073709551615u"],
        ["<uint> <sum> <uint>", "<uint> % <uint>", "uint(<int>)", "uint(<double>)", "uint(<figure>)"],
    ),
    "double": (
        ["0.0", "2.0", "-.5", "1e3", "9007199254740992.0", "args.double", "args.double"],
        ["<double> <sum> <double>", "-<double>", "double(<int>)", "double(<uint>)", "double(<figure>)"],
    ),
    "text": (
        ["''", "'a'", '"é"', r"'\x41\u00e9\101\n'", r"r'\d'", "'''a'b'''", "args.text", "args['text']", "args.word"],
        [
            *("<text> + <text>", "<bool> ? <text> : <text>", "<texts>[<place>]", "strings.quote(<text>)"),
            *(f"string(<{kind}>)" for kind in ("int", "uint", "double", "bytes", "time", "span", "bool")),
            *(f"<text>.{name}()" for name in ("lowerAscii", "upperAscii", "trim", "reverse")),
            *("<text>.charAt(<place>)", "<text>.substring(<place>)", "<text>.substring(<place>, <place>)"),
            *("<text>.replace(<text>, <text>)", "<text>.replace(<text>, <text>, <place>)"),
            *("<texts>.join()", "<texts>.join(<text>)"),
        ],
    ),
    "bytes": (["b''", r"b'\xff\000'", "b'é'"], ["bytes(<text>)", "<bytes> + <bytes>"]),
    "ints": (
        ["[]", "[1, 2, 3]", "args.ints", "args.ints", "args.mixed"],
        [
            *("[<int>, <int>]", "<ints> + <ints>", "<ints>.filter(x, x <order> <int>)"),
            *("<ints>.map(x, x <sum> <int>)", "<ints>.map(x, x > 0, <int>)", "<texts>.map(t, size(t))"),
        ],
    ),
    "texts": (
        ["['a', 'b']", "args.texts"],
        ["[<text>, <text>]", "<text>.split(<text>)", "<text>.split(<text>, <place>)"],
    ),
    "map": (["{}", "{'a': 1}", "args.map"], ["{<text>: <int>, 'b': <int>}"]),
    "time": (
        ["timestamp(args.time)", "timestamp(args.time)", "timestamp('2024-02-29T23:59:59.5Z')"],
        ["<time> + <span>", "<span> + <time>", "<time> - <span>", "timestamp(<int>)"],
    ),
    "span": (
        ["duration(args.span)", "duration(args.span)", "duration('1h')"],
        ["<span> + <span>", "<span> - <span>", "<time> - <time>"],
    ),
}
WORDS = {
    "order": ORDERS,
    "sum": ["+", "-", "*", "/"],
    "place": ["0", "1", "2", "3", "-1", "args.small"],
    "type": ["int", "double", "string", "bool", "list", "map", "null_type"],
    "truth": ["'true'", "'F'", "'f'", "'0'", "'True'", "args.word"],
    "figure": ["args.figure"],
    "zone": ["args.zone", "args.zone", "'Europe/Paris'"],
    "pattern": ["args.pattern", "args.pattern", r"r'\b\w+\b'", "'^.$'", "'(?i)É'"],
}
PATTERN_PARTS = r"a b é . \d \w \W \s \b \B ^ $ [a-c] [^a] [\d,-] \pL \P{Lu} \x41 (a|é) (?i:A) \. \Qa.\E (?s:.) (?m:^)"
# Rust's regex crate, which version 0.1 used, gives these another meaning.
PATTERN_PARTS += r" [a&&b] [a[b]] [,--] [a~~a] \< \> a{01}"
ZONES = ["UTC", "America/St_Johns", "Asia/Kathmandu", "Australia/Lord_Howe", "+05:30", "-12:00", "02:00", "Mars/Base"]
FIGURES = ["0", "-7", "+7", "007", "1.5", "1e3", ".5", "5.", " 1", "1_0", "", "0x10", "inf", "9223372036854775808"]
DOUBLES = [0.1, -0.0, 1.5, -2.5, 100.0, 1e5, 1e6, 123456789.0, 1e-7, 1e21, 1e300, 2.0**63, float("inf"), float("nan")]


def expression(rng, kind, depth):
    if kind in WORDS:
        return rng.choice(WORDS[kind])
    if rng.random() < 0.02:
        return rng.choice(["args.any", "args.maybe"])
    ends, goes_on = GRAMMAR[kind]
    if not depth:
        return rng.choice(ends)
    form = rng.choice(goes_on)
    return "(" + re.sub(r"<(\w+)>", lambda slot: expression(rng, slot[1], rng.randrange(depth)), form) + ")"


def arguments(rng):
    def text(longest):
        return "".join(rng.choices('aaabAÉé1,.<&] \n\v\x1f\u00a0号😀"\\', k=rng.randint(0, longest)))

    def some(make):
        return [make() for _ in range(rng.randint(0, 3))]

    def anything():
        return rng.choice([None, True, 0, 7, 7.0, "7", [], [1], {}, {"a": 1}])

    day = f"{rng.choice([1, 1969, 2000, 2024, 2026, 2026, 9999]):04}-{rng.randint(1, 12):02}-{rng.randint(1, 31):02}"
    clock = f"{rng.randint(0, 23):02}:{rng.randint(0, 59):02}:{rng.randint(0, 60):02}"
    fraction = rng.choice(["", ".5", ".000123", ".123456789"])
    amounts = [rng.choice(["1", "90", "1.5", ".25", "0", "100000"]) for _ in range(rng.randint(1, 2))]
    units = ["h", "h", "m", "m", "s", "s", "ms", "us", "ns", "months"]
    return {
        "flag": rng.random() < 0.5,
        "int": rng.choice([rng.randint(-1000, 1000), rng.randint(-(2**40), 2**40), -(2**63), 2**53 + 1, 2**63 - 1]),
        "small": rng.randint(-1, 4),
        "double": rng.choice([rng.choice(DOUBLES), rng.uniform(-100, 100), rng.random() * 10 ** rng.randint(-9, 25)]),
        "text": text(8),
        "word": text(2),
        "figure": rng.choice(FIGURES),
        "ints": some(lambda: rng.randint(-2, 3)),
        "mixed": some(anything),
        "texts": some(lambda: text(2)),
        "map": dict(some(lambda: (rng.choice(["a", "b", "", "é"]), rng.randint(0, 2)))),
        "any": anything(),
        "time": f"{day}T{clock}{fraction}{rng.choice(['Z', '-12:00', '+05:45'])}",
        "span": rng.choice(["", "", "-"]) + "".join(amount + rng.choice(units) for amount in amounts),
        "zone": rng.choice(ZONES),
        "pattern": "".join(
            rng.choice(PATTERN_PARTS.split()) + rng.choice(["", "", "", "*", "+", "?", "{2}", "{1,2}?"])
            for _ in range(rng.randint(1, 3))
        ),
        **({"maybe": anything()} if rng.random() < 0.5 else {}),
    }


def ours(source, args):
    try:
        return typed(Condition(source, ARGS).value(Bindings({"args": args}, ARGS)))
    except (Undecidable, InvalidCondition):
        return None


def typed(value):
    """A form in which 1, 1.0 and true all differ."""
    if isinstance(value, list):
        return [typed(item) for item in value]
    return repr(bytes(value) if isinstance(value, bytearray) else value)


@pytest.fixture(scope="module")
def google():
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    env = cel.NewEnv(variables={"args": cel.Type.DYN}, extensions=[ext_strings.ExtStrings()])

    def answer(source, args):
        program = env.compile(source, disable_check=True)
        try:
            result = program.eval(data={"args": args})
        except RuntimeError:  # A few faults, such as a repeated key, are raised and not returned.
            return None
        return None if result.type() == cel.Type.ERROR else typed(result.plain_value())

    return answer


def test_wherever_google_and_we_both_answer_we_agree(google):
    rng = random.Random(int(os.environ.get("CEL_SEED", "1")))
    outcomes, compared, disagreements = Counter(), set(), []
    for _ in range(CASES):
        kind = rng.choice(["bool"] * 4 + ["int", "text"] * 3 + ["uint", "double", "bytes", "ints", "texts"])
        source, args = expression(rng, kind, rng.randint(1, 4)), arguments(rng)
        mine, theirs = ours(source, args), google(source, args)
        outcomes[mine is not None, theirs is not None] += 1
        if mine is not None and theirs is not None:
            compared.update(re.findall(r"([\w.]*?(\w+))\(", source))
            if mine != theirs:
                read = {key: value for key, value in args.items() if key in source}
                disagreements.append(f"{source} on {read}: ours is {mine}, Google's is {theirs}")
    print(f"By whether we and Google answer: {dict(outcomes)}")
    assert not disagreements, "\n".join(sorted(disagreements, key=len)[:40])
    assert outcomes[True, True] > 0.6 * CASES
    assert outcomes[False, True] < 0.1 * CASES
    only_ours = {"has_placeholder", "vouched"}
    assert {*FUNCTIONS, *METHODS} - {name for names in compared for name in names} == only_ours
