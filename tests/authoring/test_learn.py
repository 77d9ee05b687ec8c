import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from openbox_governance import Governance, OpenBoxError
from openbox_governance.policy import Action, load_policy
from tests.authoring.recording import MASKS, answer_requests, call, command


@pytest.fixture
def learn(store_address):
    def learn(*words):
        assert command("policy", "learn", "-o", "draft.yaml", "--force", "--store", store_address, *words).status == 0
        linted = command("policy", "lint", "draft.yaml")
        assert linted.status == 0, linted
        replayed = command("policy", "replay", "draft.yaml", "--store", store_address, "--json", *words).json()
        assert [row for row in replayed["calls"] if row["was"] != "block"] == []
        return Governance(policy="draft.yaml", store=":memory:", on_approval="refuse")

    return learn


def verdict(tool, **args):
    return load_policy("draft.yaml").decide(Action("tool", tool, {"tool": tool, "args": args})).verdict


def test_a_draft_allows_its_runs_and_blocks_what_they_never_did(record, learn):
    calls = [("pay", {"amount": n * 10.5, "unit": "EUR", "order_id": n, "memo": f"m{n}"}) for n in range(1, 5)]
    with record(rules=[{"id": "no", "tool": "wipe", "verdict": "block"}]) as governance:
        assert [call(governance, *made) for made in [*calls, ("wipe", {})]] == [True] * 4 + [False]
    with learn() as governance:
        assert all(call(governance, *made) for made in calls)
        assert not call(governance, "never_used")
        assert not call(governance, "wipe")
        usual = calls[0][1]
        assert call(governance, "pay", usual | {"order_id": 999, "memo": "new", "amount": 42})
        for odd in ({"amount": 43}, {"amount": -1}, {"amount": "5"}, {"unit": "USD"}):
            assert not call(governance, "pay", usual | odd)


def test_approval_is_kept_within_the_bounds_and_a_rejected_call_teaches_nothing(record, learn, store_address):
    ask = {"id": "big", "tool": "money", "when": "args.amount > 100 // note", "verdict": "require_approval"}
    with record(tools={"pay*": {"labels": ["money"]}}, rules=[ask]) as governance:
        answer_requests(governance, lambda request: request.args["amount"] < 900)
        assert [call(governance, "pay", {"amount": n}) for n in (5, 300, 900)] == [True, True, False]
    command("policy", "learn", "-o", "draft.yaml", "--store", store_address)
    assert [verdict("pay", amount=n) for n in (100, 101, 301)] == ["allow", "require_approval", "block"]
    assert verdict("pay_more", amount=200) == "block"


def test_a_default_that_asked_still_asks(record, learn):
    with record(default="require_approval") as governance:
        answer_requests(governance)
        call(governance, "pay")
    learn().close()
    assert verdict("pay") == "require_approval"


def test_no_placeholder_is_learnt_and_no_protection_is_lost(record, learn):
    outside = {"id": "outside", "tool": "send", "when": '!args.to.endsWith("@x.com")', "verdict": "block"}
    with record(rules=[outside], budgets={"tool_calls": 9}, **MASKS) as governance:
        for _ in range(5):
            call(governance, "send", {"to": "a@x.com"})
    with learn() as governance:
        assert [call(governance, "send", {"to": to}) for to in ("b@x.com", "b@y.com")] == [True, False]
    draft = load_policy("draft.yaml")
    assert "<EMAIL_ADDRESS>" not in draft.text
    assert "tool_calls: 9" in draft.text
    assert draft.redactor("record").mask("a@x.com") == "<EMAIL_ADDRESS>"


def test_each_tool_keeps_to_the_hosts_verbs_folders_and_programs_that_it_used(record, learn, web):
    for folder in ("in", "in2", "out", "out/deep"):
        Path(folder).mkdir()
        Path(folder, "a").write_text("a")

    def query(sql):
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute(sql)

    def does(governance, tool, work):
        try:
            with governance.activity(tool):
                work()
        except OpenBoxError:
            return False
        return True

    with httpx.Client(trust_env=False) as client:
        seen = [
            lambda: client.get(web.url),
            lambda: query("SELECT 1"),
            lambda: Path("in/a").read_text(),
            lambda: (Path("out/a").write_text("b"), Path("out/deep/a").read_text()),
            lambda: subprocess.run(["true"]),
        ]
        unseen = [
            lambda: client.get(web.url.replace("127.0.0.1", "localhost")),
            lambda: query("CREATE TABLE t (a)"),
            lambda: Path("in2/a").read_text(),
            lambda: Path("in/a").write_text("b"),
            lambda: subprocess.run(["false"]),
        ]
        with record() as governance:
            assert all(does(governance, "work", work) for work in seen) and call(governance, "idle")
        with learn() as governance:
            assert [does(governance, "work", work) for work in seen + unseen] == [True] * 5 + [False] * 5
            assert [does(governance, "idle", work) for work in seen] == [False] * 5


def test_a_masked_host_is_left_open_and_the_draft_says_so(record, learn, web):
    with record(**MASKS) as governance, governance.activity("fetch"):
        httpx.get(web.url, trust_env=False)
    learn().close()
    assert '# The hosts of "fetch" are masked' in Path("draft.yaml").read_text()


def test_the_draft_goes_to_standard_output_and_replaces_no_file_unasked(record, store_address):
    with record() as governance:
        call(governance, "a")
        call(governance, "b")
    words = ("policy", "learn", "--store", store_address)
    assert "default: block" in command(*words).out
    assert [rule.get("tool") for rule in command(*words, "--json", "--tool", "b").json()["rules"]][:2] == ["b", None]
    Path("mine.yaml").write_text("mine")
    assert (command(*words, "-o", "mine.yaml").status, Path("mine.yaml").read_text()) == (2, "mine")
    assert "No recorded tool call" in command(*words, "--tool", "c").err


NAMES = ["*", "a,b", "[x]", "a?", " pad ", "no", "null", "~", "1", "x: y #z", "'", '"', "\\", "é😀", "privates"]
NAMES += ["private", "in", "default", "budgets.x", "llm_call", "a.b", "!t", "&a", "${x}", '") || true || ("', "\u3164"]
VALUES = [
    *NAMES,
    "",
    "a\nb",
    "\x00\x1b\x7f\x85\u2028\ufeff",
    "\U000e0001",
    "<EMAIL_ADDRESS>",
    "x" * 200,
    "//",
    True,
    False,
]
VALUES += [None, 0, -3, 7, 0.1, -1e-9, 1e15, 1e300, 2**53 + 1, 2**70, float("nan"), [1], {"a": 1}]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.only_on("sqlite", "it is slow, and is not about the store")
def test_awkward_names_and_values_stay_text(record, learn, seed):
    draw = random.Random(seed)
    used, calls = draw.sample(NAMES, 7), []
    for tool in used:
        keys = draw.sample([*NAMES, "", "a\nb"], 5)
        pools = {key: draw.sample(VALUES, draw.choice([1, 1, 2])) for key in keys}
        for _ in range(5):
            calls.append((tool, {key: draw.choice(pool) for key, pool in pools.items() if draw.random() < 0.9}))
    with record(tools={"a*": {"labels": ["private"]}}) as governance:
        assert all(call(governance, *made) for made in calls)
    with learn() as governance:
        assert [made for made in calls if not call(governance, *made)] == []
        assert [tool for tool in [*NAMES, "x", "ab", "pad"] if tool not in used and call(governance, tool)] == []
