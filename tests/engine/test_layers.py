"""An agent's own policy on top of the base."""

import json
import random
from collections import Counter

import pytest

from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, verify
from openbox_governance.authoring.replay import replay
from openbox_governance.engine import LivePolicy
from openbox_governance.engine.kept_policies import kept_policy
from openbox_governance.engine.pruning import prune_facts
from openbox_governance.policy import Action, load_policy
from openbox_governance.policy.rules import VERDICTS
from openbox_governance.store import open_store, records
from openbox_governance.store.clock import now
from tests.audit.trail import change
from tests.authoring.recording import command
from tests.serving import WireEngine, event, tool_start

OWNER = "key support"
ASK = {"id": "ask", "tool": "pay", "verdict": "require_approval"}
on_sqlite = pytest.mark.only_on("sqlite", "it is not about the store")


def layered(store, base, own):
    return WireEngine(LivePolicy(base), store, {"support": LivePolicy(own), "sales": LivePolicy(own)})


def call(engine, tool="pay", args=None, name="call", owner=OWNER, **fields):
    verdict = engine.evaluate(tool_start(tool, args, owner, name, **fields), owner)
    return verdict["verdict"], verdict.get("policy_id")


def cap(most, **limit):
    return {"rules": [{"id": "cap", "tool": "pay", "limit": {"max": most, **limit}, "verdict": "block"}]}


def some_policy(draw, theme):
    """Both files of a pair have one rule of the same form and id, which is where they could get mixed up."""
    forms = [
        {"tool": draw.choice(["pay", "send", "risky"])},
        {"tool": "pay", "when": f"args.amount > {draw.choice([2, 6])}"},
        {"tool": "pay", "limit": {"sum": "args.amount", "max": draw.choice([5, 12])}},
        {"limit": {"max": draw.choice([2, 4])}},
        {"tool": "send", "after": "risky"},
        *[{"tool": ["pay", "send"], "when": "!vouched(args.to)"}] * 3,
        {"when": "run.cost_usd > 2.5"},
        {"event": "tool_result", "when": "result == 'carol'"},
    ]
    rules = [forms[theme % len(forms)] | {"id": "a", "verdict": draw.choice(["require_approval", "block"])}] + [
        form | {"id": "b", "verdict": draw.choice(VERDICTS), "mode": draw.choice(["enforce"] * 3 + ["shadow"])}
        for form in draw.sample(forms, draw.randint(0, 1))
    ]
    trusted, risky = draw.sample(["read", "search"], 2)
    return {
        "mode": draw.choice(["enforce"] * 5 + ["shadow"]),
        "default": draw.choice(["allow"] * 8 + ["block", "require_approval"]),
        "tools": {trusted: {"labels": ["trusted"]}, risky: {"labels": ["risky"]}},
        "budgets": draw.choice([{}, {}, {"cost_usd": 1.5}, {"tool_calls": 5}]),
        "prices": draw.choice([{}, *({"m": {"input": price, "output": 0}} for price in (0, 1, 3))]),
        "rules": rules,
    }


def some_step(draw, run_id, name):
    """A start, and the completion that follows if it is allowed."""
    tool = draw.choice(["read", "search", "pay", "pay", "send", "llm_call"])
    about = {"activity_id": name, "activity_type": tool}
    if tool == "llm_call":
        used = {"llm_model": "m", "input_tokens": 10**6, "output_tokens": 1}
        start = event("ActivityStarted", run_id, **about, activity_input=[{"prompt": "hi"}])
        return start, event("ActivityCompleted", run_id, **about, **used)
    args = {"amount": draw.randint(1, 8), "to": draw.choice(["bob", "carol"])} if tool in ("pay", "send") else {}
    said = {"activity_output": draw.choice(["bob", "carol"]), "status": "completed"}
    return tool_start(tool, args, run_id, name), event("ActivityCompleted", run_id, **about, **said)


class Undone(Exception):
    pass


class Alone(WireEngine):
    """One file with a store of its own, which keeps only what the pair of files let go ahead."""

    def verdict(self, sent, *, goes_ahead):
        self._keeps = goes_ahead
        try:
            return self.evaluate(sent, OWNER)["verdict"]
        except Undone as undone:
            return undone.args[0]

    def _answer(self, *args):
        answer = super()._answer(*args)
        if not self._keeps:
            raise Undone(answer.kind)
        return answer


def test_the_layered_verdict_is_the_stricter_of_what_each_file_gives_alone():
    stricter = Counter()
    for seed in range(30):
        draw, run = random.Random(seed), 0
        base, own = LivePolicy(some_policy(draw, seed)), LivePolicy(some_policy(draw, seed))
        with open_store(":memory:") as store, open_store(":memory:") as first, open_store(":memory:") as second:
            engine, files = WireEngine(base, store, {"support": own}), (Alone(base, first), Alone(own, second))
            for step in range(14):
                for sent in some_step(draw, f"run {run}", f"call {step}"):
                    verdict = engine.evaluate(sent, OWNER)["verdict"]
                    alone = [file.verdict(sent, goes_ahead=verdict == "allow") for file in files]
                    assert verdict == max(alone, key=VERDICTS.index), (seed, step, alone)
                    stricter[verdict, alone.index(verdict)] += alone[0] != alone[1]
                    if verdict != "allow":
                        run += verdict == "halt" or sent["event_type"] == "ActivityCompleted"
                        break
            assert not [outcome for outcome in replay(base.loaded, store, Filter()) if outcome.differs], seed
    assert all(stricter[verdict, file] for verdict in VERDICTS[1:] for file in (0, 1))


def test_each_file_has_its_own_accounts_and_the_base_keeps_those_it_had(store):
    assert call(WireEngine(LivePolicy(cap(4)), store), name="before") == ("allow", None)
    engine = layered(store, cap(4), cap(2))
    assert [call(engine, name=name) for name in "abc"] == [("allow", None)] * 2 + [("block", "support/cap")]
    assert [call(engine, name=name, owner="key sales") for name in "ab"] == [("allow", None), ("block", "cap")]


def test_an_agent_without_a_file_is_judged_by_the_base_alone(store):
    engine = layered(store, {}, {"default": "block"})
    assert [call(engine, owner=owner) for owner in (OWNER, "key other")] == [
        ("block", "support/default"),
        ("allow", None),
    ]


@on_sqlite
@pytest.mark.parametrize("granted", ["ask", "support/ask"])
def test_a_grant_answers_only_the_rule_of_its_own_file(store, granted):
    engine, desk = layered(store, {"rules": [ASK]}, {"rules": [ASK]}), Approvals(store)
    desk.grant(by="maria", rule=granted, duration=3600)
    (other,) = {"ask", "support/ask"} - {granted}
    assert call(engine) == ("require_approval", other)
    desk.grant(by="maria", rule=other, duration=3600)
    assert call(engine, name="again")[0] == "allow"


@on_sqlite
def test_a_group_of_the_agents_file_does_not_count_for_the_base(store):
    rules = [ASK | {"approvers": {"from": "finance"}}]
    engine = layered(store, *({"groups": {"finance": [name]}, "rules": rules} for name in ("maria", "omar")))
    desk = Approvals(store)
    for first, second in (("omar", "maria"), ("maria", "omar")):
        call(engine, name=first)
        desk.approve(desk.pending()[0].id, by=first)
        (request,) = desk.pending()
        desk.approve(request.id, by=second)
        assert not desk.pending() and engine.poll(OWNER, first, OWNER)["action"] == "allow"


@on_sqlite
def test_an_agents_file_cannot_keep_a_request_of_the_base_open_for_longer(store):
    call(layered(store, {"rules": [ASK]}, {"rules": [ASK | {"expires": "30d"}]}))
    (request,) = Approvals(store).pending()
    assert (request.expires_at - request.requested_at).days in (6, 7)


@on_sqlite
@pytest.mark.parametrize("trusting", [0, 1])
def test_a_trusted_label_vouches_only_in_its_own_file(store, trusting):
    files = [{"rules": [{"id": "who", "tool": "pay", "when": "!vouched(args.to)", "verdict": "block"}]} for _ in "ab"]
    files[trusting]["tools"] = {"read": {"labels": ["trusted"]}}
    engine = layered(store, *files)
    call(engine, "read", name="read")
    said = {"activity_id": "read", "activity_type": "read", "activity_output": "bob", "status": "completed"}
    engine.evaluate(event("ActivityCompleted", OWNER, **said), OWNER)
    assert call(engine, args={"to": "bob"}) == ("block", ["support/who", "who"][trusting])


@pytest.mark.parametrize(("prices", "rule_id"), [((2, 0), "budgets.cost_usd"), ((0, 2), "support/budgets.cost_usd")])
def test_each_budget_counts_at_its_own_files_prices(store, prices, rule_id):
    engine = layered(store, *({"budgets": {"cost_usd": 1}, "prices": {"m": {"input": p, "output": 0}}} for p in prices))
    about = {"activity_id": "m", "activity_type": "llm_call"}
    engine.evaluate(event("ActivityStarted", OWNER, **about, activity_input=[{"prompt": "hi"}]), OWNER)
    engine.evaluate(
        event("ActivityCompleted", OWNER, **about, llm_model="m", input_tokens=10**6, output_tokens=1), OWNER
    )
    assert call(engine) == ("halt", rule_id)
    assert verify(store).ok


@on_sqlite
def test_both_files_masks_apply_and_neither_uncovers_what_the_other_hides(store):
    tag = {"name": "tag", "pattern": "to [a-z@.]+ ref [0-9]+"}
    base = {"redact": [{"find": ["email", "secret"], "in": ["tool_args"]}]}
    engine = layered(store, base, {"redact": [{"find": ["phone", tag], "in": ["tool_args"]}]})
    args = {"a": "ann@example.com", "b": "to bo@example.com ref 77123", "password": {"phone": "hunter2"}}
    verdict = engine.evaluate(tool_start("send", args), OWNER)
    with store.read() as tx:
        shown = json.dumps([verdict, [record.body["event"] for record in records.of_run(tx, "run")]])
    assert "<EMAIL_ADDRESS>" in json.dumps(verdict)
    assert not [secret for secret in ("example.com", "ref 77123", "hunter2") if secret in shown]


@on_sqlite
def test_the_other_questions_to_a_policy_are_put_to_both_files(store):
    rude = {"id": "rude", "event": "prompt", "when": "prompt == 'x'", "verdict": "block"}
    policy = layered(store, {"rules": [ASK]}, {"rules": [ASK, rude]}).policy_of(OWNER)
    assert policy.ways_through("pay") == [{"ask", "support/ask"}]
    refusing = [
        policy.rule_against_earlier(Action("prompt", None, {"prompt": p}), None, was_answered=True) for p in "xy"
    ]
    assert refusing == ["support/rude", None] and policy.judges_earlier_prompts


def test_a_records_digest_gives_back_the_pair_and_a_changed_text_of_either_is_caught(store, store_address):
    engine = layered(store, cap(4), cap(2))
    call(engine)
    with store.read() as tx:
        policy = kept_policy(tx, records.of_run(tx, OWNER)[0].body["policy"])
    assert [rule.id for rule in policy.rules] == ["cap", "support/cap"]
    # No record but the call's names the base, and that one only through the pair.
    change(store_address, f"UPDATE policies SET text = '' WHERE digest = '{load_policy(cap(4)).digest}'")
    assert "whose text was changed" in verify(store).problem


@on_sqlite
def test_pruning_keeps_what_an_agents_own_limit_still_reads(store):
    engine = layered(store, {}, cap(1))
    call(engine)
    assert prune_facts(store, now()) is None
    assert call(engine, name="again") == ("block", "support/cap")


@on_sqlite
def test_replay_tries_a_base_or_an_agents_file_and_learn_drafts_a_base(store, store_address, tmp_path):
    masks = {"redact": [{"find": ["email"], "in": ["record"]}], "tools": {"read": {"labels": ["trusted"]}}}
    outside = {"id": "outside", "tool": "send", "when": "!args.to.endsWith('@corp.com')", "verdict": "block"}
    base = {"rules": [outside | {"id": "rival", "when": "args.to.endsWith('@rival.com')"}]}
    engine = layered(store, base, masks | {"rules": [outside]})
    sent = [call(engine, "send", {"to": f"a@{host}.com"}, host)[1] for host in ("corp", "rival", "other")]
    assert sent == [None, "rival", "support/outside"]
    for name, policy in {"base.yaml": base, "open.yaml": {"version": 1}}.items():
        (tmp_path / name).write_text(json.dumps(policy))

    def replayed(*words):
        found = command("policy", "replay", *words, "--store", store_address, "--json").json()
        return [(each["was_rule_id"], each["verdict"]) for each in found["calls"]]

    assert replayed("base.yaml") == []
    assert replayed("open.yaml") == [("rival", "undecidable")]
    assert replayed("open.yaml", "--policy-for", "support=open.yaml") == [
        ("rival", "allow"),
        ("support/outside", "allow"),
    ]
    draft = command("policy", "learn", "--store", store_address, "--json").json()
    assert "rival" in [rule["id"] for rule in draft["rules"]] and "tools" not in draft


@on_sqlite
def test_a_rule_on_results_holds_though_only_the_agents_file_has_one(store):
    engine = layered(store, {}, {"rules": [{"id": "no", "event": "tool_result", "tool": "pay", "verdict": "block"}]})
    assert call(engine) == ("allow", None)
    result = event("ActivityCompleted", OWNER, activity_id="call", activity_type="pay", activity_output="Paid.")
    assert engine.evaluate(result, OWNER).get("policy_id") == "support/no"
