"""A tool whose schema wants a real address works with placeholders, and still gets only what it accepts."""

import asyncio
import json
import re
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from openbox_governance import Governance, GovernedAgentLoop
from openbox_governance.testing import call
from openbox_governance.testing.conformance import Scenario
from tests.runtimes.test_conformance import harness_of
from tests.waiting import pending

pytestmark = [
    pytest.mark.only_on("sqlite", "the adapters are the same whatever keeps the values"),
    pytest.mark.filterwarnings("ignore:.*restore"),
]
KIM, LEE, BOSS = "kim@Customer.example", "lee@customer.example", "boss@internal.example"
FIRST, SECOND, THIRD = (f"<EMAIL_ADDRESS_{number}>" for number in (1, 2, 3))
MASK = {"find": ["email"], "in": ["tool_result"], "restore": [{"tool": "mail", "args": ["to", "letter"]}]}
PATTERN = r"^\w+@[Cc]ustomer\.example$"
SCHEMA = {
    "type": "object",
    "properties": {"to": {"type": "string", "pattern": PATTERN}, "copies": {"type": "integer"}},
    "required": ["to"],
}
TYPED = ["langchain", "openai_agents", "pydantic_ai"]
BY_SCHEMA = ["agent_rt", "agent_rt_executor", "openprogram"]


def lower_domain(address):
    """As `EmailStr` does."""
    name, _, domain = address.partition("@")
    return f"{name}@{domain.lower()}"


def not_internal(address):
    if address.endswith("@internal.example"):
        raise ValueError("is not a customer")
    return address


Address = Annotated[str, Field(pattern=PATTERN), AfterValidator(lower_domain)]


class Letter(BaseModel):
    to: Address
    copies: int = 1


class Desk:
    """Runs an agent that looks up three addresses, and then makes the given calls of `mail`."""

    hidden = r"kim@|lee@|boss@|ustomer\.e|internal\.e"

    def __init__(self, runtime, monkeypatch):
        self.runtime, self.patch, self.sent, self.offered = runtime, monkeypatch.setattr, [], []
        self.harness = harness_of(runtime.removesuffix("_executor"))
        self.module = __import__(type(self.harness).__module__, fromlist=["Harness"])

        async def mail(to: Address, copies: int = 1) -> str:
            """Send a mail."""
            self.sent.append((to, copies))
            return f"Sent to {to}"

        self.mail = mail

    async def run(self, *calls, rules=(), mask=MASK, edit=None):
        steps = [call("look"), *(call("mail", **args) for args in calls), "Done."]
        self.scenario = Scenario(steps, {"look": lambda _: f"{KIM} {LEE} {BOSS}"})
        getattr(self, self.runtime)()
        policy = {"redact": [mask], "rules": list(rules)}
        async with Governance(policy=policy, store=":memory:", on_tool_block="tell_model") as governance:
            running = asyncio.ensure_future(self.harness.run(governance, self.scenario))
            if edit:
                (request,) = await pending(governance)
                governance.approvals.approve(request.id, by="li", args=request.args | edit)
            assert await running == "Done."
        assert not re.search(self.hidden, self.scenario.shown_to_model)
        return self.scenario.requests[-1][-1].text

    def _adding(self, name, tool):
        build = getattr(self.module, name)
        self.patch(self.module, name, lambda *a, tools, **more: build(*a, tools=[*tools, tool], **more))

    def pydantic_ai(self):
        from pydantic_ai import Tool

        self._adding("Agent", Tool(self.mail, name="mail", max_retries=5))

    def openai_agents(self):
        from agents import function_tool

        self._adding("Agent", function_tool(self.mail, name_override="mail"))

    def langchain(self):
        from langchain_core.tools import tool

        build, added = self.module.create_agent, tool("mail")(self.mail)
        self.patch(self.module, "create_agent", lambda model, tools, **more: build(model, [*tools, added], **more))

    def agent_rt(self, *, with_executor=False):
        from agent_rt import AgentLoop, ToolDefinition, ToolRegistry

        class Executor:
            execute = staticmethod(lambda made, *_: work(made.arguments, None))

        async def work(args, _):
            return await (self.mail(**args) if args else self.scenario.run_tool("look", args))

        def built(governance, scenario):
            registry, handler = ToolRegistry(), None if with_executor else work
            registry.register(ToolDefinition("look", "look", {"type": "object"}), handler=handler)
            registry.register(ToolDefinition("mail", "mail", SCHEMA), handler=handler)
            executor = Executor() if with_executor else None
            loop = AgentLoop(self.module.Model(scenario), tool_registry=registry, tool_executor=executor)
            return GovernedAgentLoop(loop, governance)

        self.patch(self.module, "built", built)

    def agent_rt_executor(self):
        self.agent_rt(with_executor=True)

    def openprogram(self):
        build, stream_for = self.module.tool_for, self.module.stream_for
        self.scenario.tools["mail"] = lambda args: self.mail(**args)

        def tool_for(scenario, name):
            return build(scenario, name).model_copy(update={"parameters": SCHEMA} if name == "mail" else {})

        def watched(scenario):
            def stream(model, context, options=None):
                self.offered += [tool.parameters for tool in context.tools if tool.name == "mail"]
                return stream_for(scenario)(model, context, options)

            return stream

        self.patch(self.module, "tool_for", tool_for)
        self.patch(self.module, "stream_for", watched)


@pytest.fixture
def desk(runtime, monkeypatch):
    return Desk(runtime, monkeypatch)


@pytest.mark.parametrize("runtime", TYPED + BY_SCHEMA)
async def test_the_schema_is_held_against_the_value_and_not_its_placeholder(desk, runtime):
    refused = [{"to": THIRD}, {"to": "nobody"}, {"to": SECOND, "copies": "many"}]
    assert f"Sent to {SECOND}" in await desk.run(*refused, {"to": FIRST}, {"to": SECOND})
    assert desk.sent == [(lower_domain(KIM) if runtime in TYPED else KIM, 1), (LEE, 1)]
    assert all(json.dumps(schema) == json.dumps(SCHEMA) for schema in desk.offered)


@pytest.mark.parametrize("runtime", TYPED + BY_SCHEMA)
async def test_a_placeholder_that_is_not_restored_is_still_rejected(desk):
    await desk.run({"to": SECOND}, mask=MASK | {"restore": ["reply"]})
    assert desk.sent == []


@pytest.mark.parametrize("runtime", TYPED)
async def test_a_placeholder_does_not_hide_a_default_or_a_coercion_from_the_rules(desk):
    rule = {"id": "one", "tool": "mail", "when": "has(args.copies) && args.copies in [1, 7]", "verdict": "block"}
    calls = [{"to": SECOND}, {"to": SECOND, "copies": 2}, {"to": SECOND, "copies": "7"}]
    assert "copies" in await desk.run(*calls, rules=[rule])
    assert desk.sent == [(LEE, 2)]


@pytest.mark.parametrize("runtime", TYPED)
async def test_a_tool_with_a_validator_is_judged_on_its_arguments_with_no_placeholder_too(desk):
    rule = {"id": "few", "tool": "mail", "when": "has(args.copies) && args.copies > 5", "verdict": "block"}
    calls = [{"to": "ann@customer.example", "copies": "9"}, {"to": "ann@Customer.example"}]
    desk.hidden = "kim@|lee@"
    await desk.run(*calls, rules=[rule], mask={"find": ["email"], "in": ["tool_result"]})
    assert desk.sent == [("ann@customer.example", 1)]


@pytest.mark.parametrize("runtime", TYPED)
async def test_a_validator_that_takes_the_placeholder_still_judges_the_value(desk):
    async def mail(to: Annotated[str, AfterValidator(not_internal)]) -> str:
        """Send a mail."""
        desk.sent.append(to)
        return "Sent"

    desk.mail = mail
    await desk.run({"to": THIRD}, {"to": SECOND})
    assert desk.sent == [LEE]


@pytest.mark.parametrize("runtime", TYPED + BY_SCHEMA)
async def test_an_approver_can_edit_another_argument(desk):
    await desk.run(
        {"to": FIRST}, rules=[{"id": "ask", "tool": "mail", "verdict": "require_approval"}], edit={"copies": 3}
    )
    assert [(to.lower(), copies) for to, copies in desk.sent] == [(KIM.lower(), 3)]


@pytest.mark.parametrize("runtime", TYPED)
async def test_an_address_inside_a_model_is_restored(desk):
    async def mail(letter: Letter) -> str:
        """Send a mail."""
        desk.sent.append(letter)
        return "Sent"

    desk.mail = mail
    # Pydantic AI offers the fields of a tool's only model as its arguments.
    await desk.run({"to": SECOND} if desk.runtime == "pydantic_ai" else {"letter": {"to": SECOND}})
    assert desk.sent == [Letter(to=LEE)]


@pytest.mark.parametrize("runtime", TYPED + BY_SCHEMA)
async def test_a_padded_argument_does_not_get_a_piece_of_the_value_out_through_the_error(desk):
    await desk.run({"to": "-" * 12 + SECOND + "-" * 60}, {"to": "-" * 60 + SECOND + "-" * 8})
    assert desk.sent == []
