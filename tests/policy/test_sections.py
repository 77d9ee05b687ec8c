import random
from decimal import Decimal, localcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from openbox_governance.policy import Action, Charge, PolicyError, load_policy
from openbox_governance.policy.rules import VERDICTS

FULL = Path(__file__).with_name("full.yaml").read_text(encoding="utf-8")
CAP = {"id": "cap", "limit": {"sum": "args.n", "per": "args.who", "max": 200}, "verdict": "block"}


def call(policy, facts=None, **args):
    return policy.decide(Action("tool", "pay", {"args": args}), facts)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("verdict: require", "verdcit: require", 'Did you mean "verdict"?'),
        ("when: args.amount", "when: arg.amount", 'Did you mean "args"?'),
        ("[private, untrusted]", "privat", 'Did you mean "private"? If it is a tool, declare it under "tools"'),
        ("[private, untrusted]", "isue_refund", 'Did you mean "issue_refund"?'),
        ("    tool: send_email", "    tool: Untrusted", 'Did you mean "untrusted"?'),
        ("http.host", "http.hots", 'Did you mean "host"?'),
        ("http.host", 'run["token"]', 'Did you mean "tokens"?'),
        ("http.host", "agent.name", "which is text"),
        ("http.host", "args.host", 'no variable "args"'),
        ("    event: http", "    event: run", 'cannot be "run"'),
        ("    tool: send_email", "    tool: send_email\n    event: reply", "has no tool"),
        ("mode: shadow", "expires: 1h", "nothing can expire"),
        ("mode: shadow", "mode: shadwo", 'Did you mean "shadow"?'),
        ("id: no-leak", "id: budgets.tokens", "kept for budgets"),
        ("sum: args.amount", "sum: arg.amount", 'Did you mean "args"?'),
        (", max: 200", "", 'needs the key "max"'),
        *(("max: 200", f"max: {bad}", "must be a number") for bad in ("-1", ".nan", "'1,000'", "$5", "1e99")),
        *(("24h", bad, "must be a duration") for bad in ("24", "0s", "1M", "-1h", "999999w")),
        ("tokens: 50000", "token: 50000", 'Did you mean "tokens"?'),
        ("depth: 3", "depth: 2.5", "a whole number"),
        ("[session_id]", "session_id, role", "as a list"),
        ("[untrusted]}", "[un*]}", "cannot be a glob"),
        (", output: 0.6", "", 'needs the key "output"'),
        ("rule: big-refund", "rule: big-refnud", 'Did you mean "big-refund"?'),
        ("{daily-cap: 150}", "{dayly-cap: 150}", 'Did you mean "daily-cap"?'),
        ("prompt: Hello", "args: {}", 'has no "args"'),
        ("{host: b.test}", "{hots: b.test}", 'Did you mean "host"?'),
        ("mail, tool: send_email,", "mail,", 'needs the key "tool"'),
    ],
)
def test_a_mistake_in_any_section_is_refused_on_its_line(old, new, message):
    Path("p.yaml").write_text(FULL.replace(old, new, 1), encoding="utf-8")
    with pytest.raises(PolicyError) as caught:
        load_policy("p.yaml")
    assert message in str(caught.value)
    assert caught.value.line == FULL[: FULL.index(old)].count("\n") + 1


def test_a_tool_whose_name_is_near_a_label_can_be_declared():
    rules = [{"id": "a", "after": ["privat", "read_file", "x*"], "verdict": "block"}]
    policy = load_policy({"tools": {"look": {"labels": "private"}, "privat": None}, "rules": rules})
    for used, verdict in [("privat", "block"), ("read_file", "block"), ("look", "allow")]:
        assert call(policy, SimpleNamespace(used=lambda used=used: [used])).verdict == verdict
    assert call(policy).verdict == "allow"
    assert [warning.split('"')[-2] for warning in policy.unknown_tools(["privat", "x"])] == ["look", "read_file"]


def test_a_tool_has_the_labels_of_every_key_that_matches_it():
    policy = load_policy({"tools": {"get_*": {"labels": ["a"]}, "get_x": {"labels": ["b"]}, "z": {"labels": []}}})
    assert [policy.labels(name) for name in ("get_x", "get_y", "z")] == [{"a", "b"}, {"a"}, set()]


@pytest.mark.parametrize("n", [-1, -0.01, float("nan"), float("inf"), 1e30, "5", None, True, [1]])
def test_a_bad_amount_blocks_and_charges_nothing(n):
    decision = call(load_policy({"rules": [CAP | {"verdict": "require_approval"}]}), n=n, who="a")
    assert (decision.verdict, decision.rule_id, decision.charges) == ("block", "cap", ())


def test_an_account_is_the_same_whatever_its_type():
    policy = load_policy({"rules": [CAP]})
    for who in (42, 42.0, "42", " 42"):
        assert call(policy, n=0.1 * 3, who=who).charges == (Charge("cap", "42", Decimal("0.3")),)
    assert {call(policy, n=1, who=who).verdict for who in (None, "", True, 4.5, [42])} == {"block"}


def test_a_limit_ignores_the_precision_that_the_application_set():
    facts = SimpleNamespace(spent=lambda *_: Decimal("199.99"))
    with localcontext(prec=2):
        policy = load_policy({"rules": [CAP]})
        assert [call(policy, facts, n=n, who=1).verdict for n in (0.01, 0.02)] == ["allow", "block"]


def test_an_approval_names_every_rule_that_asks_and_carries_every_charge():
    ask = {"verdict": "require_approval"}
    rules = [ask | {"id": "a", "expires": "2H"}, ask | {"id": "b", "expires": "1h 30m"}, ask | {"id": "c"}]
    policy = load_policy({"rules": [*rules, CAP, CAP | {"id": "try", "mode": "shadow"}]})
    decision = call(policy, n=5, who=1)
    assert (decision.asking, decision.expires) == (("a", "b", "c"), 5400)
    assert [charge.rule_id for charge in decision.charges] == ["cap", "try"]
    assert call(load_policy({"default": "require_approval"})).asking == ("default",)


def test_shadow_rules_change_nothing_and_report_what_enforcing_them_would_do():
    chance = random.Random(4)
    for _ in range(150):
        top = {"default": chance.choice(VERDICTS)}
        rules = [
            {"id": f"r{n}", "tool": chance.choice(["pay", "other"]), "verdict": chance.choice(VERDICTS)}
            for n in range(chance.randrange(5))
        ]
        cut = chance.randint(0, len(rules))
        chance.shuffle(rules)
        mixed = call(load_policy(top | {"rules": rules[:cut] + [rule | {"mode": "shadow"} for rule in rules[cut:]]}))
        without, enforced = (call(load_policy(top | {"rules": some})) for some in (rules[:cut], rules))
        assert (mixed.verdict, mixed.rule_id) == (without.verdict, without.rule_id)
        assert (mixed.shadow or mixed).verdict == max(without.verdict, enforced.verdict, key=VERDICTS.index)
        watched = call(load_policy(top | {"rules": rules, "mode": "shadow"}))
        assert (watched.verdict, (watched.shadow or watched).verdict) == ("allow", enforced.verdict)


def test_budgets_and_context_judge_starts_only():
    policy = load_policy({"budgets": {"tokens": 1}, "require_context": "who"})
    for values, rule_id in [({"run": {"tokens": 2}}, "budgets.tokens"), ({"run": {"tokens": 1}}, "require_context")]:
        events = ("run", "prompt", "model", "tool", "http", "tool_result", "reply")
        assert [policy.decide(Action(event, None, values)).rule_id for event in events] == [rule_id] * 5 + [None] * 2


def test_the_most_specific_price_wins():
    policy = load_policy({"prices": {name: {"input": n, "output": 10} for n, name in enumerate(["m*", "m1*", "m1"])}})
    assert [policy.cost(model, 10**6, 10**5) for model in ("m2", "m12", "m1", "x")] == [1, 2, 3, None]


@pytest.mark.parametrize(
    ("when", "needed"), [("run.tokens > 1", True), ("size(run) > 1", True), ("run.depth > 1", False)]
)
def test_usage_is_awaited_only_when_it_is_read(when, needed):
    assert load_policy({"rules": [{"id": "a", "when": when, "verdict": "block"}]}).needs_usage is needed


def test_a_condition_never_trusts_a_cost_with_calls_missing():
    policy = load_policy({"rules": [{"id": "a", "when": "run.cost_usd > 1", "verdict": "require_approval"}]})
    decision = policy.decide(Action("tool", "pay", {"run": {"cost_usd": 0, "unpriced_calls": 1}}))
    assert decision.verdict == "block" and '"prices"' in decision.reason
