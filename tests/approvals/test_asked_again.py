"""A call runs only after every rule that asks at that moment has had its yes."""

import asyncio
import contextlib
import dataclasses
import decimal
import pathlib
import sqlite3
import uuid

import pydantic
import pytest

from openbox_governance import ApprovalRejectedError, Governance, GovernanceHaltError
from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, verify
from openbox_governance.audit.export import export_rows
from openbox_governance.authoring.replay import replay
from openbox_governance.engine import LivePolicy
from openbox_governance.observe import ApprovalRequested
from openbox_governance.policy import load_policy
from tests.serving import WireEngine, event, tool_start

BIG = {"id": "big", "tool": "pay", "when": "args.amount > 100", "verdict": "require_approval"}
DAILY = {"id": "daily", "tool": "pay", "limit": {"sum": "args.amount", "max": 200}, "verdict": "require_approval"}


@pytest.fixture(params=["embedded", "server"])
def governed(request, store_address, store, serving):
    """`governed(rules)` gives a Governance. `governed.desk` decides its requests."""
    with contextlib.ExitStack() as stack:

        def build(*rules):
            options = {"policy": {"rules": rules}, "store": store_address, "approval_poll_interval_seconds": 0.05}
            if request.param == "server":
                options = serving({"rules": list(rules)}).options
            return stack.enter_context(Governance(**options))

        build.desk = Approvals(store)
        yield build


async def waiting(desk, count=1, rule=None):
    async with asyncio.timeout(20):
        while len(found := [one for one in desk.pending() if rule in (None, one.rule_id)]) < count:
            await asyncio.sleep(0.005)
    return found


async def two_payments(governance, desk):
    """150 and 151 wait under one rule. The first has been paid, and the second has been approved."""
    paid = []

    @governance.tool
    async def pay(amount):
        paid.append(amount)

    first = asyncio.create_task(pay(150))
    await waiting(desk)
    second = asyncio.create_task(pay(151))
    one, other = await waiting(desk, 2)
    desk.approve(one.id, by="finance")
    await first
    desk.approve(other.id, by="finance")
    return paid, second


@pytest.mark.parametrize("says_yes", [True, False])
async def test_an_approved_call_that_now_passes_a_limit_asks_again(governed, store, says_yes):
    governance, desk, told = governed(BIG, DAILY), governed.desk, []
    governance.subscribe(told.append, ApprovalRequested)
    paid, second = await two_payments(governance, desk)
    [again] = await waiting(desk, rule="daily")
    assert (paid, again.args) == ([150], {"amount": 151})
    (desk.approve if says_yes else desk.reject)(again.id, by="treasurer")
    with contextlib.nullcontext() if says_yes else pytest.raises(ApprovalRejectedError, match="daily"):
        await second
    await governance.aclose()
    assert paid == ([150, 151] if says_yes else [150])
    assert [(one.rule_id, one.approval_id == again.id) for one in told] == [("big", 0), ("big", 0), ("daily", 1)]
    assert verify(store).ok
    calls = [row for row in export_rows(store, Filter()) if row["kind"] == "tool"]
    assert [row["input"]["amount"] for row in calls if row["outcome"] == "completed"] == paid
    assert not any(outcome.differs for outcome in replay(load_policy({"rules": [BIG, DAILY]}), store, Filter()))


async def test_a_grant_answers_for_the_rule_that_began_to_ask(governed):
    governed.desk.grant(by="treasurer", rule="daily", duration=60)
    paid, second = await two_payments(governed(BIG, DAILY), governed.desk)
    await asyncio.wait_for(second, 20)
    assert paid == [150, 151]


async def test_work_inside_a_tool_asks_again_too(governed):
    rule = {"event": "db", "when": 'db.operation == "CREATE"', "verdict": "require_approval"}
    governance, desk = governed(rule | {"id": "any"}, rule | {"id": "second", "limit": {"max": 1}}), governed.desk

    @governance.tool
    def create():
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("CREATE TABLE t (a)")

    calls = [asyncio.create_task(asyncio.to_thread(create)) for _ in range(2)]
    for request in await waiting(desk, 2):
        desk.approve(request.id, by="dba")
    [again] = await waiting(desk, rule="second")
    desk.reject(again.id, by="dba")
    ends = await asyncio.gather(*calls, return_exceptions=True)
    assert sorted(isinstance(end, ApprovalRejectedError) for end in ends) == [False, True]


@pytest.mark.parametrize("polls_by", ["activity", "request"])
def test_an_older_client_keeps_polling_until_the_second_yes(store, polls_by):
    engine, desk = WireEngine(LivePolicy({"rules": [BIG, DAILY]}), store), Approvals(store)
    asked = [engine.evaluate(tool_start("pay", {"amount": 150}, activity_id=name)) for name in "ab"]
    names = "ab" if polls_by == "activity" else [reply["metadata"]["approval_id"] for reply in asked]
    for request in desk.pending():
        desk.approve(request.id, by="finance")
    assert [engine.poll("run", name)["action"] for name in (*names, names[1])] == ["allow", *["require_approval"] * 2]
    [again] = desk.pending()
    desk.approve(again.id, by="treasurer")
    assert engine.poll("run", names[1])["action"] == "allow"


def test_after_a_pause_the_new_request_names_the_rule_that_began_to_ask(store):
    engine, desk = WireEngine(LivePolicy({"rules": [BIG, DAILY]}), store), Approvals(store)
    for name in "ab":
        engine.evaluate(tool_start("pay", {"amount": 150}, activity_id=name, metadata={"gates_again": "always"}))
    for request in desk.pending():
        desk.approve(request.id, by="finance")
    resumed = [tool_start("pay", {"amount": 150}, activity_id=f"{n}2", metadata={"resumes": n}) for n in "ab"]
    assert [engine.evaluate(start)["verdict"] for start in resumed] == ["allow", "require_approval"]
    assert [request.rule_id for request in desk.pending()] == ["daily"]


class Order:
    def __init__(self, total):
        self.total = total


class NamedOrder(Order):
    def __str__(self):
        return "an order"


@dataclasses.dataclass
class Basket:
    item: object


@dataclasses.dataclass
class Crate:
    item: object


class PricedBasket(Basket):
    def __init__(self, total):
        self.item, self.total = "book", total


class Invoice(pydantic.BaseModel):
    _total: int

    def __init__(self, total):
        super().__init__()
        self._total = total


OPAQUE = {
    "a dataclass with more than its fields": PricedBasket,
    "a model with a private attribute": Invoice,
    "an object": Order,
    "an object with its own text": NamedOrder,
    "a nested object": lambda total: [Basket(Order(total))],
    "a secret": lambda total: pydantic.SecretStr(str(total)),
    "a long decimal": lambda total: decimal.Decimal(10**30 + total),
}
ASK = {"id": "ask", "tool": "ship", "verdict": "require_approval"}


@pytest.mark.only_on("sqlite", "the store plays no part")
@pytest.mark.parametrize("make", OPAQUE.values(), ids=OPAQUE)
async def test_no_grant_covers_what_was_not_judged(governed, make):
    governance, desk, shipped = governed(ASK), governed.desk, []

    @governance.tool
    async def ship(order):
        shipped.append(order)

    first = asyncio.create_task(ship(make(1)))
    with pytest.warns(UserWarning, match="will not cover the call"):
        desk.approve((await waiting(desk))[0].id, by="ann", grant="call", duration=60)
    await first
    second = asyncio.create_task(ship(make(9000)))
    [again] = await waiting(desk)
    assert "The grant for this call does not apply" in again.reason and len(shipped) == 1
    second.cancel()
    await asyncio.gather(second, return_exceptions=True)


@pytest.mark.only_on("sqlite", "the store plays no part")
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_grant_covers_values_that_are_shown_in_full(store_address):
    order = Basket([uuid.uuid4(), pathlib.Path("a"), decimal.Decimal("19.90"), pydantic.AnyUrl("https://a.example")])
    with Governance(policy={"rules": [ASK]}, store=store_address, on_approval="refuse") as governance:
        governance.approvals.grant(by="ann", tool="ship", args={"order": order}, duration=60)
        assert governance.tool(lambda order: "shipped", name="ship")(order) == "shipped"


@pytest.mark.parametrize("other_waits_in", ["run", "sub"])
def test_the_clock_of_a_budget_stands_while_any_request_waits(store, jump, other_waits_in):
    policy = {"rules": [BIG], "budgets": {"seconds": 60}}
    engine, desk = WireEngine(LivePolicy(policy), store), Approvals(store)
    engine.evaluate(tool_start("pay", {"amount": 150}, activity_id="a"))
    engine.evaluate(event("WorkflowStarted", "sub", metadata={"parent_run_id": "run"}))
    engine.evaluate(tool_start("pay", {"amount": 151}, other_waits_in, "b"))
    first, second = desk.pending()
    desk.approve(first.id, by="finance")
    assert engine.poll("run", "a")["action"] == "allow"
    jump(3600)
    desk.approve(second.id, by="finance")
    assert engine.poll(other_waits_in, "b")["action"] == "allow"
    assert engine.evaluate(tool_start("look", activity_id="c"))["verdict"] == "allow"
    jump(3700)
    assert engine.evaluate(tool_start("look", activity_id="d"))["policy_id"] == "budgets.seconds"
    assert not any(outcome.differs for outcome in replay(load_policy(policy), store, Filter()))


@pytest.mark.only_on("sqlite", "the store plays no part")
async def test_a_grant_does_not_cover_another_class_with_the_same_fields(governed):
    governance, desk = governed(ASK), governed.desk
    ship = governance.tool(lambda order: type(order), name="ship")
    first = asyncio.create_task(asyncio.to_thread(ship, Basket(1)))
    desk.approve((await waiting(desk))[0].id, by="ann", grant="call", duration=60)
    assert await first is await asyncio.to_thread(ship, Basket(1)) is Basket
    other = asyncio.create_task(asyncio.to_thread(ship, Crate(1)))
    desk.reject((await waiting(desk))[0].id, by="ann")
    with pytest.raises(ApprovalRejectedError):
        await other


def test_a_request_names_every_rule_that_its_yes_answers(store):
    WireEngine(LivePolicy({"rules": [BIG, DAILY]}), store).evaluate(tool_start("pay", {"amount": 250}))
    [request] = Approvals(store).pending()
    assert request.rule_id == "big" and 'A yes also answers rule "daily": ' in request.reason


@pytest.mark.parametrize("in_sub_agent", [False, True])
async def test_a_wait_that_is_given_up_lets_the_clock_run_again(judged_by, store, jump, in_sub_agent):
    rule = {"id": "look", "event": "tool_result", "tool": "read", "verdict": "require_approval"}
    desk = Approvals(store)

    async def read():
        run = governance.run_scope() if in_sub_agent else contextlib.nullcontext()
        async with run, governance.activity("read") as call:
            call.result = "text"

    governance = Governance(**judged_by({"rules": [rule], "budgets": {"seconds": 60}}))
    with governance, pytest.raises(GovernanceHaltError, match="seconds"):
        async with governance.run_scope():
            reading = asyncio.create_task(read())
            await waiting(desk)
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
            await governance.activity("next").open()
            assert desk.pending() == []
            jump(120)
            await governance.activity("late").open()


def test_the_end_of_a_sub_agent_that_waited_lets_the_clock_run_again(store, jump):
    engine = WireEngine(LivePolicy({"rules": [BIG], "budgets": {"seconds": 60}}), store)
    engine.evaluate(event("WorkflowStarted"))
    engine.evaluate(event("WorkflowStarted", "sub", metadata={"parent_run_id": "run"}))
    engine.evaluate(tool_start("pay", {"amount": 150}, "sub"))
    engine.evaluate(event("WorkflowFailed", "sub"))
    jump(120)
    assert engine.evaluate(tool_start("look"))["policy_id"] == "budgets.seconds"
