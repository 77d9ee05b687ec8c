from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

from openbox_governance.policy import Action, Decision, load_policy


def call(policy, tool="pay", **args):
    return policy.decide(Action("tool", tool, {"args": args}))


def test_the_strictest_rule_wins_in_any_order_and_ties_go_by_id():
    rules = [
        {"id": "a", "verdict": "allow"},
        {"id": "b", "when": "args.n > 0", "verdict": "require_approval"},
        {"id": "c", "when": "args.n > 1", "verdict": "BLOCK"},
        {"id": "d", "when": "args.n > 1", "verdict": "block"},
        {"id": "e", "when": "args.n > 2", "verdict": "halt"},
    ]
    for order in permutations(rules):
        policy = load_policy({"rules": order})
        assert [call(policy, n=n).rule_id for n in range(4)] == ["a", "b", "c", "e"]


def test_a_rule_that_fails_blocks_but_never_softens_a_halt():
    rules = [{"id": "a", "when": "args.n > 0", "verdict": "allow"}]
    policy = load_policy({"rules": [*rules, {"id": "b", "tool": "wipe", "verdict": "halt"}]})
    assert call(policy) == Decision("block", "a", 'Rule "a" cannot be evaluated: args.n is missing.')
    assert call(policy, "wipe") == Decision("halt", "b", 'Rule "b" halts the run.')


def test_the_default_covers_only_tool_calls_that_no_rule_matches():
    rule = {"id": "a", "tool": ["read_*", "get[0]"], "verdict": "allow"}
    policy = load_policy({"default": "block", "rules": [rule]})
    assert call(policy, "read_page").rule_id == call(policy, "get[0]").rule_id == "a"
    for tool in ("unread_page", "READ_page", None):
        assert (call(policy, tool).verdict, call(policy, tool).rule_id) == ("block", "default")
    assert policy.decide(Action("model", None, {})) == call(load_policy({}))
    assert (call(load_policy({})).verdict, call(load_policy({})).rule_id) == ("allow", None)


def test_a_pattern_that_matches_no_tool_gets_a_warning():
    policy = load_policy({"rules": [{"id": "a", "tool": ["refnud", "re*", "x*", "pay"], "verdict": "halt"}]})
    assert policy.unknown_tools(iter(["refund", "pay"])) == [
        '<policy mapping>:4: rule "a" names "refnud", which matches none of the agent\'s tools. Did you mean "refund"?',
        '<policy mapping>:6: rule "a" names "x*", which matches none of the agent\'s tools.',
    ]


def test_threads_never_see_each_others_values():
    policy = load_policy({"rules": [{"id": "a", "when": "args.n % 2 == 1", "verdict": "halt"}]})
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(lambda n: call(policy, f"tool{n}", n=n).verdict, range(4000)))
    assert verdicts == ["allow", "halt"] * 2000
