"""Rules that name their approvers."""

import asyncio
import contextlib
import functools
import itertools
import random

import pytest
import yaml

from openbox_governance import Governance
from openbox_governance.approvals import Approvals, EditRefused, NotQualified, NotWaiting
from openbox_governance.approvals.showing import render
from openbox_governance.audit import Filter, list_runs, newest_run, verify
from openbox_governance.errors import Blocked, Rejected
from openbox_governance.policy import PolicyError, load_policy
from openbox_governance.policy.lint import lint
from openbox_governance.protocol.polls import ApprovalStatus
from openbox_governance.store import records
from tests.serving import tool_start

GROUPS = {"finance": ["Maria", "omar", "li"], "legal": ["li", "noor"]}
TWO = {"from": "finance", "count": 2, "not": "context.requester"}
BLOCK = {"id": "never", "tool": "pay", "when": "args.amount > 10000", "verdict": "block", "reason": "Too much."}


def asks(rule_id="large", when="args.amount > 5000", **approvers):
    rule = {"id": rule_id, "tool": "pay", "when": when, "verdict": "require_approval"}
    return rule | ({"approvers": approvers} if approvers else {})


def policy(*rules, groups=GROUPS):
    return {"version": 1, "groups": groups, "rules": list(rules)}


class Team:
    """An agent that pays, and a desk that has only the store."""

    def __init__(self, governance, store):
        self.governance, self.desk, self.paid = governance, Approvals(store), []

    async def pay(self, amount=9000, **context):
        with self.governance.context(**{"requester": "MARIA", "session_id": "chat"} | context):
            async with self.governance.activity("pay", {"amount": amount}) as call:
                self.paid.append(call.args["amount"])

    async def asked(self, amount=9000, **context):
        self.paying = asyncio.create_task(self.pay(amount, **context))
        return await self.request()

    async def request(self, where=lambda _: True):
        async with asyncio.timeout(30):
            while not (found := list(filter(where, self.desk.pending()))):
                assert not self.paying.done()
                await asyncio.sleep(0.005)
        return found[0]


@pytest.fixture
async def team(judged_by, store):
    async with contextlib.AsyncExitStack() as stack:

        async def build(*rules):
            return Team(await stack.enter_async_context(Governance(**judged_by(policy(*rules)))), store)

        yield build


@pytest.fixture
async def changing(store_address, store, tmp_path, monkeypatch):
    """A team, and a way to change its policy."""
    monkeypatch.setattr("openbox_governance.engine.policies.STILL_SECONDS", 0)

    def write(*rules, **groups):
        (tmp_path / "next").write_text(yaml.safe_dump(policy(*rules, groups=GROUPS | groups)))
        (tmp_path / "next").replace(tmp_path / "openbox.yaml")

    write(asks(**TWO))
    async with Governance(store=store_address, approval_poll_interval_seconds=0.02) as governance:
        yield Team(governance, store), write


async def test_it_takes_two_different_people_from_the_group_who_did_not_ask(team, store):
    it = await team(asks(**TWO))
    request = await it.asked()
    for person, why in [("maria", "excludes maria"), ("noor", "needs someone from finance")]:
        for decide in (it.desk.approve, it.desk.reject):
            with pytest.raises(NotQualified, match=why):
                decide(request.id, by=person)
    waiting = it.desk.approve(request.id, by="Omar", reason="Invoice seen.")
    (rule,) = waiting.rules
    assert (rule.approved_by, rule.still_needed, rule.may_approve) == (("Omar",), 1, ("li",))
    assert "large: 2 from finance; approved by Omar; waits for 1 of li" in render(waiting)
    with pytest.raises(NotWaiting, match="already approved"):
        it.desk.approve(request.id, by=" OMAR")
    await asyncio.sleep(0.15)
    assert it.paid == []
    assert it.desk.approve(request.id, by="li") is None
    await it.paying
    assert it.paid == [9000]
    with store.read() as tx:
        votes = records.of_approval(tx, request.run_id, request.id)
    assert [(each.verdict, each.body["by"], each.body.get("groups")) for each in votes] == [
        ("voted", "Omar", ["finance"]),
        ("approved", "li", ["finance"]),
        ("used", None, None),
    ]
    assert next(list_runs(store, Filter())).approved_by == ("Omar", "li")
    assert verify(store).ok


async def test_one_yes_counts_for_each_rule_that_its_giver_qualifies_for(team):
    it = await team(asks(**TWO), asks("contract", **{"from": "legal"}), asks("any"))
    request = await it.asked()
    waiting = it.desk.approve(request.id, by="li")
    assert {rule.rule_id: rule.still_needed for rule in waiting.rules} == {"any": 0, "contract": 0, "large": 1}
    waiting = it.desk.approve(request.id, by="maria")
    assert [rule.rule_id for rule in waiting.rules if "maria" in rule.approved_by] == ["any"]
    it.desk.approve(request.id, by="omar")
    await it.paying


async def test_one_qualified_no_ends_it_even_after_a_yes(team):
    it = await team(asks(**TWO))
    request = await it.asked()
    it.desk.approve(request.id, by="omar")
    it.desk.reject(request.id, by="li", reason="No invoice.")
    with pytest.raises(Rejected, match="No invoice"):
        await it.paying


@pytest.mark.only_on("sqlite", "the store has no part in it")
@pytest.mark.parametrize("requester", [None, "", " ", [], ["omar", ""], True, {"name": "omar"}])
async def test_a_call_is_blocked_if_it_is_not_known_who_may_not_approve(store_address, store, requester):
    async with Governance(policy=policy(asks(**TWO)), store=store_address) as governance:
        with pytest.raises(Blocked, match="cannot be evaluated"):
            await Team(governance, store).pay(requester=requester)


async def test_an_edit_voids_the_other_votes_and_a_yes_for_the_old_arguments(team, store):
    it = await team(asks(**TWO))
    request = await it.asked(requester="noor")
    it.desk.approve(request.id, by="maria")
    edited = it.desk.approve(request.id, by="omar", args={"amount": 900})
    assert (edited.args, edited.original_args, edited.revision) == ({"amount": 900}, {"amount": 9000}, 1)
    assert [vote.by for vote in edited.votes] == ["omar"]
    for stale in ({}, {"revision": 0}, {"revision": 0, "args": {"amount": 1}}):
        with pytest.raises(NotWaiting, match="edited by omar"):
            it.desk.approve(request.id, by="li", **stale)
    it.desk.approve(request.id, by="li", revision=1)
    await it.paying
    assert it.paid == [900]
    assert next(run for run in list_runs(store, Filter())).approved_by == ("omar", "li")


async def test_an_edit_that_the_policy_would_block_is_refused_and_changes_nothing(team):
    it = await team(asks(**TWO), BLOCK)
    request = await it.asked()
    before = it.desk.approve(request.id, by="omar")
    for args, why in [({"amount": 20000}, "Too much"), ({"amount": None}, "cannot be evaluated")]:
        with pytest.raises(EditRefused, match=why):
            it.desk.approve(request.id, by="li", args=args)
    assert it.desk.find(request.id) == before
    it.desk.approve(request.id, by="li")
    await it.paying
    assert it.paid == [9000]


async def test_an_edit_cannot_bring_a_call_past_a_stricter_rule_or_to_its_author(team):
    it = await team(asks("small", "args.amount > 100", **{"not": "string(args.amount)"}), asks(**TWO))
    request = await it.asked(200)
    with pytest.raises(NotQualified):
        it.desk.approve(request.id, by="300", args={"amount": 300})
    assert it.desk.approve(request.id, by="omar", args={"amount": 9000}) is None
    second = await it.request()
    assert [(rule.rule_id, rule.still_needed) for rule in second.rules] == [("large", 2)]
    it.desk.approve(second.id, by="omar")
    it.desk.approve(second.id, by="li")
    await it.paying
    assert it.paid == [9000]


async def test_a_vote_is_checked_again_as_the_call_starts(changing, monkeypatch):
    it, write = changing
    request = await it.asked(requester="noor")
    it.desk.approve(request.id, by="omar")
    with monkeypatch.context() as held:
        held.setattr("openbox_governance.engine.Engine.poll", lambda *_: ApprovalStatus("pending"))
        await asyncio.sleep(0.1)
        it.desk.approve(request.id, by="li")
        write(asks(**TWO), finance=["maria", "li"])
    again = await it.request(lambda each: each.id != request.id)
    assert (again.rules[0].approved_by, again.rules[0].may_approve, it.paid) == (("li",), ("maria",), [])
    it.desk.approve(again.id, by="maria")
    await it.paying


async def test_a_waiting_request_follows_its_rule(changing):
    it, write = changing
    request = await it.asked()
    it.desk.approve(request.id, by="omar")
    write(asks(**TWO | {"count": 3}), finance=["omar", "sam", "li"])
    await it.request(lambda each: each.rules[0].still_needed == 2)
    it.desk.approve(request.id, by="sam")
    write(asks(**TWO), finance=["omar", "sam"])
    await it.paying
    assert it.paid == [9000]


async def test_a_grant_counts_only_for_a_rule_that_its_giver_could_satisfy_alone(team):
    it = await team(asks(**TWO), asks("medium", "args.amount == 700", **TWO | {"count": 1}))
    for by in ("noor", "maria"):
        it.desk.grant(by=by, rule="medium", duration=600)
    it.desk.grant(by="omar", rule="large", duration=600)
    it.desk.grant(by="omar", tool="pay", args={"amount": 9000}, duration=600)
    for amount in (9000, 700):
        request = await it.asked(amount)
        assert "does not count" in request.reason
        # The record and auditors read the reason, and a name there would show whom the context excludes.
        assert "grant by" not in request.reason
        if amount == 9000:
            with pytest.raises(NotQualified, match="needs 2 people"):
                it.desk.approve(request.id, by="li", grant="call")
            assert it.desk.find(request.id).votes == ()
        it.desk.reject(request.id, by="li")
        with pytest.raises(Rejected):
            await it.paying
    await it.pay(700, requester="li")
    assert it.paid == [700]


async def test_granting_the_same_thing_twice_makes_one_grant_that_one_revoke_ends(team):
    it = await team(asks())
    first = it.desk.grant(by="omar", rule="large", duration=60)
    again = [it.desk.grant(by=by, rule="large", duration=lasts) for by, lasts in [("omar", 30), ("li", 600)]]
    assert {grant.id for grant in again} == {first.id}
    assert it.desk.grants() == [again[1]]
    assert (again[0].expires_at, again[1].by) == (first.expires_at, "omar, li")
    await it.pay()
    it.desk.revoke(first.id, by="omar")
    assert it.desk.grants() == []
    for order in (1, -1):
        request = await it.asked()
        ahead = functools.partial(it.desk.grant, by="omar", rule="large", session_id="chat")
        for give in [ahead, functools.partial(it.desk.approve, request.id, by="li", grant="rule")][::order]:
            give()
        await it.paying
        (only,) = it.desk.grants()
        it.desk.revoke(only.id, by="li")


async def test_someone_who_does_not_qualify_cannot_extend_anothers_grant(team, jump):
    it = await team(asks(**{"from": "finance"}))
    it.desk.grant(by="omar", rule="large", duration=60)
    it.desk.grant(by="noor", rule="large", duration=6000)
    await it.pay()
    jump(120)
    it.desk.reject((await it.asked()).id, by="li")
    with pytest.raises(Rejected):
        await it.paying


def test_over_http_a_person_is_a_keys_name_and_another_sdk_polls_until_the_last_vote(serving):
    served = serving(policy(asks(**TWO), BLOCK))
    keys = {name: served.new_key(name, "approver") for name in ("maria", "omar", "OMAR", "li")}
    start = tool_start("pay", {"amount": 9000}, metadata={"context": {"requester": "maria"}})
    assert served.evaluate(start).json()["verdict"] == "require_approval"
    path = f"/api/v1/approvals/{served.waiting()['id']}/approve"
    refused = served.post(path, keys["maria"])
    assert (refused.status_code, refused.json()["code"]) == (403, "not_qualified")
    assert served.post(path, keys["omar"]).json()["state"] == "pending"
    assert served.post(path, keys["OMAR"]).status_code == 409
    assert served.poll("run", "call").json()["action"] == "require_approval"
    shown = {role: served.get("/api/v1/approvals", role).json()[0]["rules"][0] for role in ("approver", "auditor")}
    assert [rule["may_approve"] for rule in shown.values()] == [["li"], []]
    assert served.post(path, keys["li"]).json()["state"] == "approved"
    assert served.poll("run", "call").json()["action"] == "allow"
    assert verify(served.store).ok and newest_run(served.store) == "run"


@pytest.mark.only_on("sqlite", "the order of votes is the same in both")
@pytest.mark.parametrize("seed", range(8))
async def test_a_request_is_approved_by_the_first_vote_that_fills_every_rule(store_address, store, seed):
    rng, people = random.Random(seed), ["maria", "omar", "li", "noor"]
    wanted = [(rng.choice([["finance"], ["legal"], ["finance", "legal"]]), rng.randint(1, 2)) for _ in range(3)]
    rules = [asks(f"r{n}", **{"from": groups, "count": count}) for n, (groups, count) in enumerate(wanted)]
    pools = [({name.lower() for group in groups for name in GROUPS[group]}, count) for groups, count in wanted]
    async with Governance(policy=policy(*rules), store=store_address) as governance:
        it = Team(governance, store)
        request, voted = await it.asked(), set()
        for person in itertools.chain(rng.choices(people, k=4), people):
            with contextlib.suppress(NotQualified, NotWaiting):
                it.desk.approve(request.id, by=person)
            voted.add(person)
            assert (it.desk.find(request.id) is None) == all(len(pool & voted) >= count for pool, count in pools)
        await it.paying


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (policy(asks(**{"from": "finanse"})), 'Did you mean "finance"'),
        (policy(asks(**{"from": "finance"}), groups={}), "Define it"),
        (policy(asks(count=0)), "1 or more"),
        (policy(asks(count=1.5)), "whole number"),
        (policy(asks(**{"not": "maria"})), "maria"),
        (policy(asks(fromm="finance")), 'no key "fromm"'),
        (policy(BLOCK | {"approvers": {"count": 2}}), "asks nobody"),
        (policy(groups={"finance": "maria, omar"}), "must be a list"),
        (policy(groups={"finance": ["maria, omar"]}), "not one name"),
        (policy(groups={"finance": [], "Finance": []}), "already defined"),
    ],
)
def test_a_mistake_in_approvers_stops_the_policy_from_loading(document, said):
    with pytest.raises(PolicyError, match=said):
        load_policy(document)


@pytest.mark.parametrize(
    ("approvers", "levels"),
    [
        ({"from": "finance", "count": 3}, []),
        ({"from": "finance", "count": 4}, ["warning"]),
        ({"from": ["finance", "legal"], "count": 5}, ["warning"]),
        ({"from": "legal", "count": 2, "not": "'Noor'"}, ["warning"]),
        ({"from": "legal", "count": 2, "not": "context.requester"}, ["note"]),
    ],
)
def test_lint_finds_a_rule_that_nobody_could_satisfy(tmp_path, approvers, levels):
    (tmp_path / "openbox.yaml").write_text(yaml.safe_dump(policy(asks(**approvers))))
    assert [found.level for found in lint("openbox.yaml") if "nobody could" in found.message] == levels
