import json
import random
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from openbox_governance import OpenBoxError
from openbox_governance.observe import ApprovalRequested
from openbox_governance.runtimes import Reply
from openbox_governance.store import clock, open_store
from tests.authoring.recording import MASKS, answer_requests, call, command


def rule(verdict="block", id="r", **fields):
    return {"id": id, "verdict": verdict, **fields}


@pytest.fixture
def changes(store_address):
    def changes(*rules, words=(), **policy):
        Path("new.yaml").write_text(json.dumps({"rules": rules, **policy}))
        outcome = command("policy", "replay", "new.yaml", "--store", store_address, "--json", *words)
        calls = outcome.json()["calls"]
        assert outcome.status == int(bool(calls))
        return [(row["name"], row["was"], row["verdict"]) for row in calls]

    return changes


def test_verdicts_that_tighten_and_loosen_are_listed_and_the_store_is_untouched(record, changes, store_address):
    with record(rules=[rule(tool="wipe")]) as governance:
        for tool, args in (("pay", {"amount": 5}), ("pay", {"amount": 500}), ("wipe", {})):
            call(governance, tool, args)

    def contents():
        with open_store(store_address) as store, store.read() as tx:
            return [tx.execute(f"SELECT * FROM {t}").fetchall() for t in ("records", "runs", "policies", "charges")]

    before = contents()
    found = changes(rule(tool="pay", when="args.amount > 100"), rule(id="cap", limit={"max": 9}))
    assert found == [("pay", "allow", "block"), ("wipe", "block", "allow")]
    assert contents() == before


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"event": "prompt", "when": 'prompt == "hi"'}, ["user_prompt", "llm_call"]),
        ({"event": "model", "when": 'model == "m"'}, ["llm_call"]),
        ({"event": "reply", "when": 'reply == "hello"'}, ["llm_call"]),
        ({"event": "tool_result", "when": 'result == 7 && args.q == 1 && prompt == "hi"'}, ["look"]),
        ({"event": "db", "when": 'db.operation == "SELECT"'}, ["look"]),
        ({"when": "run.model_calls == 1"}, ["look"]),
    ],
)
def test_every_kind_of_event_is_judged_again(record, changes, fields, names):
    with record() as governance, governance.run_scope("hi", model="m"):
        with governance.model_call("hi", model="m") as asked:
            asked.reply = Reply("hello")
        with governance.activity("look", {"q": 1}) as looking, closing(sqlite3.connect(":memory:")) as db:
            looking.result = db.execute("SELECT 7").fetchone()[0]
    assert [name for name, _, _ in changes(rule(**fields))] == names


def test_after_counts_only_what_the_new_policy_lets_through(record, changes):
    with record(**MASKS) as governance:
        for session, tool in (("a@x.com", "read"), ("b@x.com", "send"), ("a@x.com", "send")):
            with governance.context(session_id=session):
                call(governance, tool)
    leak = rule(tool="send", after="read")
    assert changes(leak) == [("send", "allow", "block")]
    assert changes(leak, rule(id="no", tool="read")) == [("read", "allow", "block")]


def test_a_limit_runs_by_the_records_own_times_and_filters_hide_no_history(record, changes, monkeypatch):
    with record(**MASKS) as governance:
        for hour, who in ((0, "a@x.com"), (1, "b@x.com"), (2, "a@x.com"), (30, "a@x.com")):
            with monkeypatch.context() as patch, governance.context(who=who):
                patch.setattr(clock, "time", type("T", (), {"time_ns": lambda hour=hour: hour * 3600 * 10**9}))
                call(governance, "pay", {"amount": 60})
    cap = rule(limit={"sum": "args.amount", "per": "context.who", "window": "24h", "max": 100})
    assert len(changes(cap)) == 1
    assert len(changes(cap, words=["--since", "1970-01-01T01:30", "--context", "who=a@x.com", "--tool", "pay"])) == 1
    for words in (["--since", "1970-01-02"], ["--until", "1970-01-01T01:30"], ["--tool", "x"], ["--context", "who=b"]):
        assert changes(cap, words=words) == []
    assert changes(budgets={"seconds": 60}) == []


def test_an_approval_with_a_second_gate_still_counts_when_its_rule_is_renamed(record, changes):
    with record(rules=[rule("require_approval", tool="pay")]) as governance:
        governance.subscribe(
            lambda asked: governance.approvals.approve(asked.approval_id, by="risk", args={"amount": 200}),
            [ApprovalRequested],
        )
        call(governance, "pay", {"amount": 500})
    renamed = rule("require_approval", id="renamed", tool="pay")
    assert changes(renamed) == []
    edit_only = rule("require_approval", id="edit", tool="pay", when="args.amount == 200")
    assert changes(renamed, edit_only) == [("pay", "allow", "require_approval")]


def test_a_budget_halts_the_rest_of_its_run(record, changes):
    with record() as governance, governance.run_scope():
        for tool in "abc":
            call(governance, tool)
    assert changes(budgets={"tool_calls": 1}) == [("b", "allow", "halt"), ("c", "allow", "halt")]


@pytest.mark.parametrize(
    ("rules", "verdict"),
    [
        ([rule(when="args.amount > 1")], "block"),
        ([rule(when='args.to.endsWith("@x.com")')], "undecidable"),
        ([rule(when='string(args.to).endsWith("@x.com")')], "undecidable"),
        ([rule(when="size(args.to) > 99")], "undecidable"),
        ([rule(when='args.to > "a"')], "undecidable"),
        ([rule(when='"c@x.com" in args.seen')], "undecidable"),
        ([rule(when='args.cc.exists(x, x == "b@x.com")')], "undecidable"),
        ([rule(limit={"per": "args.to", "max": 5})], "undecidable"),
        ([rule(when='args.amount > 99 && args.to == "a@x.com"')], None),
        ([rule(when='args.amount > 1 || args.to == "a@x.com"')], "block"),
        ([rule(when="has(args.to) && size(args.cc) == 1")], "block"),
        ([rule(when='args.to == "a@x.com"', tool="other")], None),
        ([rule("allow", when='args.to == "a@x.com"')], None),
        ([rule("require_approval", when='args.to == "a@x.com"'), rule(id="all")], "block"),
    ],
)
def test_a_verdict_is_undecidable_only_when_a_masked_value_could_turn_it(record, changes, rules, verdict):
    with record(**MASKS) as governance:
        call(governance, "send", {"to": "a@x.com", "cc": ["b@x.com"], "seen": {"c@x.com": 1}, "amount": 5})
    assert changes(*rules) == ([("send", "allow", verdict)] if verdict else [])


def test_a_masked_host_is_undecidable(record, changes, web):
    with record(**MASKS) as governance, governance.activity("fetch"):
        httpx.get(web.url, trust_env=False)
    assert {verdict for _, _, verdict in changes(rule(event="http", when='http.host != "x"'))} == {"undecidable"}


def test_a_result_that_was_too_large_to_record_is_undecidable(record, changes):
    with record() as governance:
        call(governance, "dump", result="x" * 11_000_000)
    assert changes(rule(event="tool_result", when='result.contains("y")')) == [("dump", "allow", "undecidable")]


def test_an_unchanged_rule_is_read_off_the_record(record, changes):
    outside = rule(when='!args.to.endsWith("@x.com")')
    with record(rules=[outside], **MASKS) as governance:
        assert [call(governance, "send", {"to": to}) for to in ("a@x.com", "a@y.com")] == [True, False]
    assert changes(outside | {"verdict": "require_approval"}) == [("send", "block", "require_approval")]


def test_erased_calls_are_counted_apart_and_make_no_false_change(record, changes, store_address):
    cap = rule(limit={"max": 1})
    with record(rules=[cap]) as governance:
        for who in "ab":
            with governance.context(who=who):
                call(governance, "pay")
    assert command("audit", "erase", "--context", "who=a", "--yes", "--store", store_address).status == 0
    assert changes(cap) == []
    assert "were erased: undecidable" in command("policy", "replay", "new.yaml", "--store", store_address).out


def test_the_listing_names_the_rule_and_why_and_shows_hidden_characters(record, changes, store_address):
    with record(**MASKS) as governance:
        call(governance, "se\u3164nd[red]", {"to": "a@x.com"})
    changes(rule(when='args.to == "x"'))
    said = command("policy", "replay", "new.yaml", "--store", store_address).out
    assert "tool se\\u3164nd[red]  allow -> undecidable  r: It reads args.to, which is masked" in said
    changes(rule(), mode="shadow")
    assert "shadow mode" in command("policy", "replay", "new.yaml", "--store", store_address).err


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.only_on("sqlite", "it is slow, and is not about the store")
def test_the_policy_that_made_the_records_changes_nothing(record, changes, seed):
    draw = random.Random(seed)
    rules = [
        rule("require_approval", "ask", tool="pay", when="args.amount > 60"),
        rule(id="cap", tool="pay", limit={"sum": "args.amount", "per": draw.choice(["args.to", "agent"]), "max": 200}),
        rule(id="leak", tool="send", after="read", when='!args.to.endsWith("@x.com")'),
        rule(id="out", event="tool_result", tool="read", when='result == "a@y.com"'),
        rule("halt", "stop", tool="wipe", when='args.to == "b@x.com"'),
    ]
    settings = {"budgets": {"tool_calls": 4}, **MASKS}
    people, went = ["a@x.com", "b@x.com", "a@y.com", "nobody"], []
    with record(rules=rules, **settings) as governance:
        answer_requests(governance, lambda request: request.args["amount"] % 2)

        def work(depth):
            with suppress(OpenBoxError), governance.context(session_id=draw.choice(people)), governance.run_scope("go"):
                for tool in draw.choices(["pay", "pay", "send", "read", "wipe"], k=4):
                    args = {"to": draw.choice(people), "amount": draw.randrange(100)}
                    went.append(call(governance, tool, args, draw.choice(people)))
                    if depth and draw.random() < 0.2:
                        with governance.activity("delegate"):
                            work(depth - 1)

        for _ in range(10):
            work(1)
    assert set(went) == {True, False}
    assert changes(*rules, **settings) == []


def test_the_policy_file_is_the_default_one_unless_named(record, store_address):
    with record() as governance:
        call(governance, "pay")
    Path("openbox.yaml").write_text("default: block")
    assert "allow -> block" in command("policy", "replay", "--store", store_address).out
