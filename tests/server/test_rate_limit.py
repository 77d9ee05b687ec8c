import asyncio
import random

import pytest

from openbox_governance import Governance, OpenBoxAgentRTGovernance, OpenBoxError
from openbox_governance.audit import verify
from openbox_governance.errors import Refusal
from openbox_governance.protocol.checkpoints import HOLD_PATH, SAVE_PATH
from openbox_governance.server import rate_limit
from openbox_governance.server.rate_limit import RateLimit
from openbox_governance.server.service import Service
from openbox_governance.testing import call
from openbox_governance.transport import client
from tests.agents import AGENT, Tools, loop_of, user
from tests.serving import tool_start, until

pytestmark = pytest.mark.only_on("sqlite", "the limit is kept above the store")
ASK = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}


@pytest.fixture
def clock(monkeypatch):
    """The limit's own clock, which stands still until a test moves it."""
    clock = type("Clock", (), {"now": 0.0, "monotonic": lambda self: self.now})()
    monkeypatch.setattr(rate_limit, "time", clock)
    return clock


def test_a_key_past_its_rate_gets_429_and_no_other_key_does(serving, clock):
    served = serving(rate_limit=RateLimit("2/m"))
    replies = [served.evaluate(tool_start("x", run_id=f"run {number}")) for number in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert replies[2].json()["code"] == "rate_limited" and replies[2].headers["retry-after"] == "30"
    assert len(served.get("/api/v1/runs").json()["runs"]) == 2
    assert served.evaluate(tool_start("x"), served.new_key("other", "agent")).is_success
    assert served.get("/health", None).is_success
    clock.now += 30
    assert [served.evaluate(tool_start("x", run_id="run 2")).status_code for _ in range(2)] == [200, 429]


def test_no_stretch_of_time_lets_more_through_than_a_burst_and_the_rate(clock):
    limit, draw, taken = RateLimit("5/s"), random.Random(1), []
    for _ in range(600):
        clock.now += draw.choice([0, 0, 0, 0.01, 0.1, draw.random() ** 9 * 5])
        if not (wait := limit.take("key")):
            taken.append(clock.now)
        elif draw.random() < 0.2:
            clock.now += wait + 1e-9
            assert not limit.take("key")
            taken.append(clock.now)
    assert 100 < len(taken) < 600
    assert all(b - a + 1 <= 5 + 5 * (taken[b] - taken[a]) + 1e-6 for b in range(len(taken)) for a in range(b))


def test_a_limited_agent_is_refused_even_under_fail_open_and_its_record_catches_up(serving, clock):
    served, ran = serving(rate_limit=RateLimit("1000/s")), []
    with Governance(**served.options, on_api_error="fail_open", timeout_seconds=1) as governance:
        with pytest.raises(Refusal, match="429"), governance.run_scope():
            with governance.activity("pay") as paying:
                clock.now, paying.result = -1, "paid"  # going back empties the bucket
            with governance.activity("wipe"):
                ran.append("wipe")
        clock.now = 10
        [run] = until(lambda: [run for run in served.get("/api/v1/runs").json()["runs"] if run["ended_at"]])
    steps = served.get(f"/api/v1/runs/{run['run_id']}").text
    assert not ran and "paid" in steps and "wipe" in steps
    assert governance.dropped_events == 0 and verify(served.store).ok


async def test_a_call_that_waits_for_a_person_outlasts_the_limit(serving, clock):
    served = serving(ASK, rate_limit=RateLimit("1000/s"))
    async with Governance(**served.options, timeout_seconds=0.5) as governance:

        async def pay():
            async with governance.activity("pay"):
                return "paid"

        paying = asyncio.create_task(pay())
        waiting = await asyncio.to_thread(served.waiting)
        clock.now = -1
        await asyncio.to_thread(until, lambda: 'status="429"} 2' in served.get("/metrics", "auditor").text)
        clock.now = 10
        assert served.post(f"/api/v1/approvals/{waiting['id']}/approve").is_success
        assert await paying == "paid"


@pytest.mark.parametrize(
    ("typed", "words"), [("1/s", "1 request a second"), (" 3000 / Minute", "3,000 requests a minute")]
)
def test_a_rate_is_read_as_typed(typed, words):
    assert RateLimit(typed).words == words


@pytest.mark.parametrize("typed", ["", "100", "0/s", "-1/s", "1.5/s", "5/ms", "5/month", "1,000/s"])
def test_a_doubtful_rate_is_refused(typed):
    with pytest.raises(OpenBoxError, match=r"--rate-limit .* such as 100/s"):
        RateLimit(typed)


async def test_a_gate_waits_out_the_limit_for_as_long_as_it_has_time(serving, monkeypatch):
    served, waits = serving(rate_limit=RateLimit("1000/s")), [1] * 30
    monkeypatch.setattr(RateLimit, "take", lambda *_: waits.pop() if waits else 0)
    monkeypatch.setattr(client, "read_retry_after", lambda _: 0.001)
    monkeypatch.setattr(client, "_backoff", lambda _: 0)
    async with Governance(**served.options) as governance, governance.activity("pay"):
        assert not waits


async def test_the_limit_loses_no_paused_run_and_no_approval_that_is_in_use(serving, monkeypatch):
    served = serving(ASK, rate_limit=RateLimit("1000/s"))
    real = Service.caller

    async def caller(self, request, *roles, **options):
        is_spent = request.url.path in (SAVE_PATH, HOLD_PATH)
        monkeypatch.setattr(RateLimit, "take", lambda *_: 3600 * is_spent)
        return await real(self, request, *roles, **options)

    monkeypatch.setattr(Service, "caller", caller)
    tools = Tools("pay")
    async with OpenBoxAgentRTGovernance(**served.options, on_approval="pause", checkpoints="server") as governance:
        loop = governance.govern_loop(loop_of([call("pay"), "Paid."], tools))
        paused = await loop.run(AGENT, user())
        assert served.post(f"/api/v1/approvals/{paused.approval_ids[0]}/approve").is_success
        await loop.resume(AGENT, paused.run_id)
    assert tools.ran == ["pay"]
