import functools
import inspect

import pytest
from agent_rt import ToolCall

import openbox_governance as og
from tests.agents import Tools


def judged(core, tool):
    return [event["activity_input"][0] for event in core.find(tool=tool)]


def test_the_policy_sees_every_argument_by_name_and_the_function_gets_masked_ones(governance, fake_core):
    class Mailer:
        @governance.tool(name="mail", tool_type="email")
        def send(self, /, to, *cc, urgent=False, **more):
            """Send it."""
            return self, to, cc, urgent, more

    fake_core.on(tool="mail").redact("ann", "<NAME>")
    mailer = Mailer()
    assert mailer.send("ann", "bob", "ann", self="ann") == (
        mailer,
        "<NAME>",
        ("bob", "<NAME>"),
        False,
        {"self": "<NAME>"},
    )
    assert judged(fake_core, "mail") == [{"to": "ann", "cc": ["bob", "ann"], "urgent": False, "self": "ann"}]
    assert (Mailer.send.__doc__, inspect.iscoroutinefunction(Mailer.send)) == ("Send it.", False)
    fake_core.assert_closed()


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_blocked_function_does_not_run_even_under_tell_model(gated, is_async):
    ran = []

    async def work():
        ran.append(1)

    tool = gated.governance(on_tool_block="tell_model").tool(work if is_async else lambda: ran.append(1), name="pay")
    gated.core.on(tool="pay").block()
    with pytest.raises(og.GovernanceBlockedError):
        await tool()
    assert ran == []
    gated.core.assert_closed()


async def test_the_caller_gets_the_screened_result(gated):
    class Lookup:
        async def __call__(self):
            return "ann"

    gated.core.on(event="ActivityCompleted").redact("ann", "<NAME>")
    assert await gated.governance(screen_output=True).tool(Lookup(), name="lookup")() == "<NAME>"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("amounts", "gates"), [([5], [5]), ([5, 5], [5, 5]), ([9], [5, 9])])
async def test_a_runtimes_verdict_covers_the_same_call_once(gated, is_async, amounts, gates):
    governance = gated.governance()

    async def pay(amount):
        return amount

    tool = governance.tool(pay if is_async else lambda amount: amount, name="pay")

    async def body(_):
        return [await tool(amount) if is_async else tool(amount) for amount in amounts]

    await governance.govern_registry(Tools(pay=body).registry).execute(ToolCall("1", "pay", {"amount": 5}))
    assert [args["amount"] for args in judged(gated.core, "pay")] == gates


def test_a_masked_parameter_name_refuses_the_call(governance, fake_core):
    ran = []
    fake_core.on(tool="send").allow(guardrails_result={"redacted_input": {"<KEY>": "<NAME>"}})
    with pytest.raises(og.GovernanceBlockedError, match="'to'"):
        governance.tool(lambda to: ran.append(to), name="send")("ann")
    assert ran == []


def test_work_that_would_escape_its_row_is_an_error(governance):
    async def later():
        raise AssertionError

    with pytest.raises(TypeError, match="generator"):
        governance.tool(lambda: (yield))
    with pytest.raises(TypeError, match="coroutine"):
        governance.tool(lambda: later())()


def test_a_call_that_a_policy_could_not_name_is_an_error(governance):
    with pytest.raises(TypeError, match="with a name"):
        governance.tool(functools.partial(print))
    with pytest.raises(TypeError, match="passed twice"):
        governance.tool(lambda amount, /, **more: None)(5000, amount=5)


def test_only_a_real_receiver_is_left_out_of_the_arguments(governance, fake_core):
    @governance.tool
    def book(cls, seats):
        return cls

    class Desk:
        @classmethod
        @governance.tool
        def by_class(cls, seats): ...

        @staticmethod
        @governance.tool
        def static(cls, seats): ...

        def bound(self, cls, seats): ...

    class Branch(Desk): ...

    fake_core.on(tool="book").redact("first", "<CLASS>")
    assert book("first", 2) == "<CLASS>"
    Branch.by_class(2)
    Branch.static("first", 2)
    governance.tool(Branch().bound)("first", 2)
    assert judged(fake_core, "by_class") == [{"seats": 2}]
    for name in "book", "static", "bound":
        assert judged(fake_core, name) == [{"cls": "first", "seats": 2}]


def test_a_function_that_is_attached_to_a_class_later_has_a_real_receiver(governance, fake_core):
    def refund(self, amount): ...

    def audit(cls, amount): ...

    Client = type("Client", (), {"refund": governance.tool(refund), "audit": classmethod(governance.tool(audit))})
    Client().refund(5)
    Client.audit(5)
    assert judged(fake_core, "refund") == judged(fake_core, "audit") == [{"amount": 5}]
