"""An edit that the tool could not take is refused as it is made."""

import asyncio
import dataclasses
import enum
import socket
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from typing import Literal

import pytest

from openbox_governance import Governance
from openbox_governance.approvals import Approvals, EditRefused
from openbox_governance.errors import Blocked
from openbox_governance.protocol.schemas import edit_fault
from openbox_governance.store import records
from tests.waiting import pending

ASK = {"version": 1, "rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}


@dataclasses.dataclass
class Address:
    city: str


class Ledger:
    """It has no JSON form."""


async def test_a_wrong_type_never_reaches_a_decorated_function(judged_by, store):
    async with Governance(**judged_by(ASK)) as governance:

        @governance.tool
        async def pay(
            recipient: str,
            amount: float,
            to: Address,
            ledger: Ledger,
            speed: "Literal['slow', 'fast']" = "slow",
            memo: "Unknown" = None,  # noqa: F821
            note: str | None = None,
        ):
            return recipient, amount, speed, note

        paying = asyncio.create_task(pay("kim", 900.0, Address("Oslo"), Ledger()))
        desk = Approvals(store)
        (request,) = await pending(SimpleNamespace(approvals=desk))
        for change, why in [
            ({"recipient": None}, "recipient must be of type string"),
            ({"amount": "550"}, "amount must be of type number"),
            ({"amount": True}, "amount must be of type number"),
            ({"to": {"city": 7}}, "to.city must be of type string"),
            ({"speed": "now"}, "speed does not meet"),
            ({"extra": 1}, "'extra' was unexpected"),
        ]:
            with pytest.raises(EditRefused, match=why):
                desk.approve(request.id, by="li", args=request.args | change)
        with pytest.raises(EditRefused, match="required"):
            desk.approve(request.id, by="li", args={"amount": 550})
        desk.approve(request.id, by="li", args=request.args | {"amount": 550, "speed": "fast", "note": "ok"})
        assert await paying == ("kim", 550, "fast", "ok")
    with store.read() as tx:
        assert "properties" not in repr(records.of_run(tx, request.run_id))


def test_a_fault_that_the_agents_arguments_had_is_not_held_against_an_edit():
    schema = {"properties": {"a": {"type": "string"}, "b": {"type": "integer"}}}
    assert edit_fault(schema, {"a": 1, "b": 1}, {"a": 1, "b": 2}) is None
    assert edit_fault(schema, {"a": 1, "b": 1}, {"a": 2, "b": 1}) == "a must be of type string"


DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)} | {"d60": {}}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"$ref": "#/$defs/d0", "$defs": DOUBLING},
        {"properties": {"a": {"pattern": "^(a+)+$"}}},
        {"properties": {"a": {"$schema": DRAFT_7, "pattern": "^(a+)+$"}}},
        {"patternProperties": {"^(a+)+$": {}}, "additionalProperties": False},
        {"type": 7, "properties": []},
    ],
)
def test_a_schema_that_cannot_be_used_refuses_nothing_and_hangs_nothing(schema):
    assert edit_fault(schema, {}, {"a": "a" * 60 + "!", "a" * 60 + "!": 1}) is None


def test_a_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        assert edit_fault({"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema"}, {}, {"a": 1}) is None
        with pytest.raises(BlockingIOError):
            listener.accept()


class Speed(enum.Enum):
    SLOW, FAST = "slow", "fast"


async def test_an_edited_argument_reaches_a_function_as_the_type_that_it_declares(store_address):
    async with Governance(policy=ASK, store=store_address) as governance:

        @governance.tool
        async def pay(amount: Decimal, count: int, speed: Speed, on: date, to: Address):
            return amount, count, speed, on, to

        given = (Decimal("1.5"), 1, Speed.SLOW, date(2030, 1, 1), Address("Oslo"))
        paying = asyncio.create_task(pay(*given))
        (request,) = await pending(governance)
        for change, why in [({"count": 2.5}, "count must be of type integer"), ({"on": "tomorrow"}, "on does not")]:
            with pytest.raises(EditRefused, match=why):
                governance.approvals.approve(request.id, by="li", args=request.args | change)
        edit = {"amount": 2, "count": 2.0, "speed": "fast", "on": "2030-02-03", "to": {"city": "Rome"}}
        governance.approvals.approve(request.id, by="li", args=edit)
        got = await paying
        assert got == (Decimal(2), 2, Speed.FAST, date(2030, 2, 3), Address("Rome"))
        assert list(map(type, got)) == list(map(type, given))
        assert governance.approvals.read(request.id).outcome == "succeeded"

        # As a Decimal, this text would be a number that no rule and no other voter saw.
        paying = asyncio.create_task(pay(*given))
        (request,) = await pending(governance)
        governance.approvals.approve(request.id, by="li", args=request.args | {"amount": "1e9"})
        with pytest.raises(Blocked, match="does not suit the tool: amount"):
            await paying
