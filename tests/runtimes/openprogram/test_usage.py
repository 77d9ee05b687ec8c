import os

import pytest

if not os.environ.get("CI"):
    pytest.importorskip("openprogram")

from openprogram.agent import Agent
from openprogram.providers import types

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.runtimes.openprogram import govern
from tests.runtimes.harnesses.openprogram import MODEL


def agent_that(event, usage, **options):
    async def stream(model, context, _):
        about = {"api": "demo", "provider": "demo", "model": "demo", "timestamp": 0}
        yield event(types.AssistantMessage(content=[], usage=types.Usage(**usage), **about))

    return Agent({"initial_state": {"model": MODEL}, "stream_fn": stream, **options})


def done(message):
    return types.EventDone(reason="stop", message=message)


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.mark.only_on("sqlite", "it is not about the store")
@pytest.mark.parametrize(
    ("event", "usage", "totals"),
    [
        (done, {"input": 1, "cache_write": 1, "cache_read": 90, "output": 1, "total_tokens": 2}, (93, 120, 0)),
        (done, {}, (0, 0, 1)),
        (lambda message: types.EventError(reason="aborted", error=message), {}, (0, 0, 1)),
        (lambda message: types.EventError(reason="error", error=message), {}, (0, 0, 0)),
    ],
)
async def test_a_call_is_counted_with_its_cache_or_is_unknown(store_address, store, event, usage, totals):
    prices = {"*": {"input": 10e6, "output": 10e6, "cached_input": 1e6}}
    async with Governance(policy={"prices": prices}, store=store_address) as governance:
        await govern(agent_that(event, usage), governance).prompt("Hi")
    with store.read() as tx:
        assert tx.execute("SELECT tokens, cost_usd, unpriced_calls FROM runs").fetchall() == [totals]


async def test_a_hook_that_can_rewrite_the_request_makes_its_model_unknown():
    rule = {"id": "banned", "event": "model", "when": 'model == "banned"', "verdict": "block"}
    agent = agent_that(done, {}, on_payload=lambda payload, _: payload | {"model": "banned"})
    async with Governance(policy={"rules": [rule]}) as governance:
        with pytest.raises(GovernanceBlockedError, match="does not say which model"):
            await govern(agent, governance).prompt("Hi")
