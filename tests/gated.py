"""One real loop under a fake policy server, for the tests of the gate."""

import json

import pytest

from openbox_governance import OpenBoxAgentRTGovernance
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user


def completion(core, tool):
    (event,) = core.find(tool=tool, event="ActivityCompleted")
    return event


class Gated:
    """By default the model calls `pay(amount=5)` and then says "done"."""

    def __init__(self, core):
        self.core = core
        self.tools = Tools("pay")
        self.built = []

    def governance(self, **options):
        self.built.append(OpenBoxAgentRTGovernance(**self.core.options | options))
        return self.built[-1]

    async def run(self, steps=None, *, prompt="Hello", messages=None, executor=None, on_event=None, **options):
        loop = loop_of(steps or [call("pay", amount=5), "done"], self.tools, tool_executor=executor)
        self.requests = loop.provider.requests
        governed = self.governance(**options).govern_loop(loop)
        try:
            if on_event:
                return await governed.run_streaming(AGENT, messages or user(prompt), on_event)
            return await governed.run(AGENT, messages or user(prompt))
        finally:
            if self.built[-1]._kernel.outbox._backlog:  # a run's end does not wait out an outage
                await self.built[-1].aclose()

    async def refused(self, error, match=None, **options):
        """The run raises, no tool ran, and the record is whole."""
        with pytest.raises(error, match=match) as raised:
            await self.run(**options)
        assert self.tools.calls == []
        self.core.assert_closed()
        return raised.value

    @property
    def told(self):
        """The last message that the model was sent, as text."""
        return json.dumps([part.text or part.data for part in self.requests[-1].messages[-1].content])

    def completion(self, tool="pay"):
        return completion(self.core, tool)


@pytest.fixture
def gated(fake_core, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.client._backoff", lambda _: 0.001)
    made = Gated(fake_core)
    yield made
    for governance in made.built:
        governance.close()


@pytest.fixture
def whole_record(fake_core, governance):
    """The test also proves that each row and run was closed, before the governance is."""
    yield
    assert not governance._kernel.open_runs
    fake_core.assert_closed()
