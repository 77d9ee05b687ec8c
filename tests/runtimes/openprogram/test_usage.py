import importlib.util

import pytest

from tests import needs

if not importlib.util.find_spec("openprogram"):
    needs.missing("Python packages")

from openprogram.agent import Agent
from openprogram.providers import types

from openbox_governance import Governance, GovernanceBlockedError, GovernanceHaltError
from openbox_governance.runtimes.openprogram import govern
from tests.runtimes.harnesses.openprogram import MODEL

pytestmark = pytest.mark.only_on("sqlite", "it is not about the store")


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


@pytest.mark.parametrize(
    ("event", "usage", "totals"),
    [
        (done, {"input": 1, "cache_write": 1, "cache_read": 90, "output": 1, "total_tokens": 2}, (93, 120, 0)),
        (done, {}, (0, 0, 1)),
        (lambda message: types.EventError(reason="aborted", error=message), {}, (0, 0, 1)),
        (lambda message: types.EventError(reason="error", error=message), {}, (0, 0, 0)),
    ],
)
async def test_a_call_is_counted_with_its_cache_or_is_unknown(judged_by, store, event, usage, totals):
    prices = {"*": {"input": 10e6, "output": 10e6, "cached_input": 1e6}}
    async with Governance(**judged_by({"prices": prices})) as governance:
        await govern(agent_that(event, usage), governance).prompt("Hi")
    with store.read() as tx:
        assert tx.execute("SELECT tokens, cost_usd, unpriced_calls FROM runs").fetchall() == [totals]


async def test_a_model_that_reports_zeros_warns_and_halts_a_cost_budget(judged_by):
    async def ask_twice():
        async with governance.run_scope():
            for _ in range(2):
                await govern(agent_that(done, {}), governance).prompt("Hi")

    policy = {"budgets": {"cost_usd": 5}, "prices": {"*": {"input": 1, "output": 1}}}
    async with Governance(**judged_by(policy)) as governance:
        with pytest.warns(UserWarning, match="did not report"), pytest.raises(GovernanceHaltError, match="cost budget"):
            await ask_twice()


@pytest.mark.filterwarnings("ignore:on_payload changes")
@pytest.mark.parametrize(
    ("banned", "options", "reason"),
    [
        (MODEL.id, {}, '"banned" blocks'),
        ("other", {"on_payload": lambda payload, _: payload | {"model": "other"}}, "does not say which model"),
    ],
)
async def test_a_banned_model_is_never_asked(judged_by, banned, options, reason):
    rule = {"id": "banned", "event": "model", "when": f'model == "{banned}"', "verdict": "block"}
    asked = []
    async with Governance(**judged_by({"rules": [rule]})) as governance:
        with pytest.raises(GovernanceBlockedError, match=reason):
            await govern(agent_that(asked.append, {}, **options), governance).prompt("Hi")
    assert not asked
