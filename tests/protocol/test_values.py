import collections
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import random
import types

import pydantic
import pytest

from openbox_governance.protocol.redaction import UnusableRedaction, masked_arguments, masked_output
from openbox_governance.protocol.values import MAX_SIZE, Unjudgeable, to_json

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Box:
    item: object


class Model(pydantic.BaseModel, extra="allow"):
    item: object


def subclass(base, value):
    return type("Sub", (base,), {"__str__": lambda _: "disguise"})(value)


LEAVES = [
    ("a secret é", "a secret é"),
    (b"secret", "secret"),
    ("\ud800", "\\ud800"),
    (None, None),
    (True, True),
    (2**70, 2**70),
    (float("nan"), "nan"),
    (decimal.Decimal("1.5"), 1.5),
    (datetime.date(2020, 1, 2), "2020-01-02"),
    (enum.Enum("Colour", {"RED": "red"}).RED, "red"),
    (pathlib.PurePosixPath("a/secret"), "a/secret"),
    (frozenset({"secret", "b"}), ["b", "secret"]),
    (subclass(str, "real"), "real"),
    (subclass(int, 7), 7),
    (pydantic.SecretStr("key"), "**********"),
    (range(2), [0, 1]),
    (len, "<builtin_function_or_method>"),
]


def tree(rng, depth=4):
    """A random value, and the JSON that it must become."""
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(LEAVES)
    (a, x), (b, y) = tree(rng, depth - 1), tree(rng, depth - 1)
    return rng.choice(
        [
            ([a, b], [x, y]),
            ((a, b), [x, y]),
            (Pair(a, b), [x, y]),
            ({"secret": a, 1: b}, {"secret": x, "1": y}),
            ({"z": a, "input": b}, {"z": x, "input": y}),
            (types.MappingProxyType({"k": a}), {"k": x}),
            (Box(a), {"item": x}),
            (Model(item=a, more=b), {"item": x, "more": y}),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_any_value_is_judged_faithfully_and_masked_exactly_without_being_changed(seed):
    rng = random.Random(seed)
    for _ in range(200):
        value, expected = tree(rng)
        args = {"value": value}
        sent = to_json(args)
        assert sent == {"value": expected}
        # Sorted, as a server may return it.
        text = json.dumps(sent, allow_nan=False, sort_keys=True)
        assert masked_arguments(args, sent, [json.loads(text)])["value"] is value
        redacted = json.loads(text.replace("secret", "<X>"))
        for masked in masked_arguments(args, sent, [redacted]), masked_output(args, sent, {"output": redacted}):
            got = to_json(masked)
            # A set is sent in order, and masking can change that order.
            assert json.dumps(got, sort_keys=True).replace('["<X>", "b"]', '["b", "<X>"]') == json.dumps(
                redacted, sort_keys=True
            )
        assert to_json(args) == sent


def test_binary_data_is_judged_by_its_hash():
    assert to_json(b"\xff").startswith("<1 bytes, sha256 a8100ae6")


class Broken:
    def __str__(self):
        raise RuntimeError


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "make", [circular, Broken, lambda: "x" * MAX_SIZE, lambda: range(10**9), lambda: 10**2000, lambda: {1: 0, "1": 0}]
)
def test_a_value_that_cannot_be_shown_whole_is_never_clipped(make):
    with pytest.raises(Unjudgeable):
        to_json(make())


@pytest.mark.parametrize("value", [Pair("ann", 1), ("ann",), {"ann"}, frozenset({"ann"}), Box("ann"), b"ann"])
def test_a_masked_value_keeps_its_type(value):
    sent = to_json(value)
    masked = masked_output(value, sent, json.loads(json.dumps(sent).replace("ann", "<X>")))
    assert type(masked) is type(value)
    assert "ann" not in repr(masked)


def test_a_masked_key_takes_nothing_from_its_neighbour_when_the_server_sorts():
    args = {"b": {"x": 1, "y": 2}, "ann": {"x": "<X>"}}
    assert masked_arguments(args, args, {"<X>": {"x": "<X>"}, "b": {"x": 1, "y": 2}}) == {
        "<X>": {"x": "<X>"},
        "b": {"x": 1, "y": 2},
    }


@pytest.mark.parametrize(("key", "mask"), [("input", masked_arguments), ("output", masked_output)])
def test_a_field_named_like_the_wrapper_is_not_taken_for_it(key, mask):
    value = {key: "ann"}
    for redacted in {key: "<X>"}, {key: [{key: "<X>"}]}:
        assert mask(value, value, redacted) == {key: "<X>"}


@pytest.mark.parametrize(
    ("value", "sent", "redacted"),
    [
        (Box("ann"), {"item": "ann"}, {"<X>": "<X>"}),
        ({"ann"}, ["ann"], [["<X>"]]),
        (["ann", "added"], ["ann"], ["<X>"]),
        ({"a": "ann", "added": 1}, {"a": "ann"}, {"a": "<X>"}),
    ],
)
def test_a_redaction_that_cannot_be_applied_whole_is_unusable(value, sent, redacted):
    with pytest.raises(UnusableRedaction):
        masked_output(value, sent, redacted)
