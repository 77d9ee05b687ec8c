"""What is read back of a request stays true through a change of policy, a freeze and an outage."""

import pytest
import yaml

from openbox_governance.approvals import Approvals, NotQualified
from openbox_governance.engine import LivePolicy, freezing
from openbox_governance.engine.approvals import Vote
from openbox_governance.engine.votes import unmet
from openbox_governance.policy.quorum import Quorum
from openbox_governance.store import records
from tests.approvals.test_votes import BLOCK, TWO, asks, policy
from tests.serving import WireEngine, tool_start

one_store = pytest.mark.only_on("sqlite", "votes are counted above the store")


class Desk(Approvals):
    """An engine whose policy can be swapped, and a call of `pay` that goes through the gate again."""

    def __init__(self, store, *rules):
        super().__init__(store, lambda owner, _: self.engine.policy_of(owner))
        self.store = store
        self.load(*rules)

    def load(self, *rules, **groups):
        self.engine = WireEngine(LivePolicy(policy(*rules, **groups)), self.store)

    def gate(self, activity_id, amount=9000, **more):
        metadata = {"context": {"requester": "maria"}, "gates_again": "always", **more}
        return self.engine.evaluate(tool_start("pay", {"amount": amount}, "run", activity_id, metadata=metadata))

    def ask(self, activity_id="first", **more):
        assert self.gate(activity_id, **more)["verdict"] == "require_approval"
        return self.pending()[-1].id


def test_votes_that_carry_over_are_read_back_and_the_verdict_names_only_those_that_count(store):
    desk = Desk(store, asks(count=2))
    first = desk.ask()
    desk.approve(first, by="maria")
    desk.approve(first, by="omar")
    desk.load(asks(**TWO))
    second = desk.ask("second", resumes="first")
    desk.approve(second, by="li")
    assert desk.gate("third", resumes="second")["reason"] == "Approved by omar and li."
    assert [decision.by for decision in desk.read(second).decisions] == ["maria", "omar", "li"]


@one_store
def test_no_vote_carries_over_to_other_arguments(store):
    desk = Desk(store, asks())
    desk.approve(desk.ask(), by="omar")
    desk.load(asks(**TWO))
    (rule,) = desk.find(desk.ask("second", amount=9999, resumes="first")).rules
    assert (rule.approved_by, rule.still_needed) == ((), 2)


@one_store
def test_a_second_yes_for_a_new_rule_does_not_make_one_person_two(store):
    desk = Desk(store, asks())
    desk.approve(desk.ask(), by="omar")
    desk.load(asks(count=2), asks("new"))
    waiting = desk.approve(desk.ask("second", resumes="first"), by="omar")
    assert waiting and {rule.rule_id: rule.still_needed for rule in waiting.rules} == {"large": 1, "new": 0}


def test_a_yes_whose_giver_an_old_store_did_not_keep_counts_only_where_anyones_would():
    anyone, not_maria = Quorum("large", ""), Quorum("large", "", excluded=("maria",))
    assert unmet([anyone, not_maria], [Vote("", 0, ["large"])]) == [not_maria]


@one_store
def test_an_edit_below_a_rule_lifts_no_exclusion_when_the_policy_changes(store):
    rule = asks(count=2, **{"not": "args.amount > 5000 ? 'li' : 'noor'"})
    desk = Desk(store, rule)
    desk.approve(request := desk.ask(), by="omar", args={"amount": 4000})
    desk.load(rule, BLOCK)
    for person in ("li", "noor"):
        with pytest.raises(NotQualified, match="excludes"):
            desk.approve(request, by=person, revision=1)


@pytest.mark.parametrize("why", ["frozen", "edited"])
def test_a_request_follows_its_group_while_its_rule_does_not_ask(store, why):
    desk = Desk(store, asks(**TWO))
    request = desk.ask()
    if why == "frozen":
        freezing.add(store, None, "pay", {}, "Hold on.", "li")
    else:
        desk.approve(request, by="omar", args={"amount": 4000})
    desk.load(asks(**TWO), groups={"finance": ["omar", "sam", "maria"]})
    for person in ("li", "maria"):
        with pytest.raises(NotQualified):
            desk.reject(request, by=person)
    desk.approve(request, by="sam", revision=int(why == "edited"))


@pytest.mark.parametrize("rules", [[asks(**TWO)], [BLOCK | {"when": "true"}]], ids=["asks again", "blocks"])
def test_a_call_that_went_ahead_in_an_outage_is_not_said_to_have_been_stopped(store, rules):
    desk = Desk(store, asks())
    request = desk.ask()
    desk.approve(request, by="omar")
    desk.load(*rules)
    desk.gate("second", resumes="first", late=True)
    assert [(each.id, each.outcome) for each in desk.history()] == [(request, "ran unchecked")]
    with store.read() as tx:
        assert records.find(tx, "run", "start second").body["shadow"]["rule_id"] == rules[0]["id"]


@one_store
def test_a_call_that_went_ahead_with_other_arguments_asks_nobody_afterwards(store):
    desk = Desk(store, asks())
    desk.approve(request := desk.ask(), by="omar")
    desk.gate("second", amount=9999, resumes="first", late=True)
    assert (desk.pending(), [(each.id, each.outcome) for each in desk.history()]) == ([], [(request, "ran unchecked")])


def test_an_auditor_gets_the_agents_name_as_the_record_has_it(serving):
    served = serving(yaml.safe_dump(policy(asks()) | {"redact": [{"find": ["email"], "in": ["record"]}]}))
    served.evaluate(tool_start("pay", {"amount": 9000}, workflow_type="Helper of ann@example.com"))
    assert served.waiting()["agent_name"] == "Helper of ann@example.com"
    assert served.get("/api/v1/approvals", "auditor").json()[0]["agent_name"] == "Helper of <EMAIL_ADDRESS>"
