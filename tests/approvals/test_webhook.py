import json
import logging
import os
import subprocess
import sys
import time
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from openbox_governance import OpenBoxError
from openbox_governance.approvals import NotDelivered, Webhook, endpoint
from openbox_governance.observe import ApprovalDecided
from tests.receivers import SECRET, receiving


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The waits between attempts, which are noted and not made."""
    noted = []
    monkeypatch.setattr(
        "openbox_governance.approvals.webhook.time", SimpleNamespace(time=time.time, sleep=noted.append)
    )
    return noted


def test_each_retry_is_signed_keeps_its_id_and_waits_longer(receiver, waits, monkeypatch):
    assert 15 <= endpoint.TIMEOUT_SECONDS <= 30
    monkeypatch.setattr(endpoint, "TIMEOUT_SECONDS", 1)
    receiver.replies += [None, 503, "stall"]
    message_id = Webhook(receiver.url, SECRET).send("approval.requested", {"tool": "pay"})
    assert receiver.ids() == [message_id] * 4
    assert [message["data"] for message in receiver.verified()] == [{"tool": "pay"}] * 4
    assert waits == pytest.approx([0.22, 0.44, 0.88], rel=0.1)


@pytest.mark.parametrize(("status", "tries"), [(307, 1), (400, 1), (408, 2), (429, 2), (500, 2)])
def test_a_redirect_is_not_followed_and_retries_end(receiver, status, tries):
    receiver.usual = status
    with pytest.raises(NotDelivered, match=str(status)):
        Webhook(receiver.url, SECRET, attempts=2).send("test", {})
    assert len(receiver.got) == tries


def test_a_post_to_loopback_does_not_go_through_a_proxy(receiver, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with receiving() as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        Webhook(receiver.url, SECRET).send("test", {})
    assert (len(receiver.got), proxy.got) == (1, [])


def test_the_address_may_be_a_url_object(receiver):
    assert [Webhook(httpx.URL(receiver.url), SECRET).send("test", {})] == receiver.ids()


def test_nothing_more_is_sent_after_410(receiver):
    receiver.replies.append(410)
    webhook = Webhook(receiver.url, SECRET)
    for _ in range(2):
        with pytest.raises(NotDelivered, match="410"):
            webhook.send("test", {})
    assert len(receiver.got) == 1


def test_retry_after_is_waited_out_unless_it_is_too_long(receiver, waits):
    asked = ["7", formatdate(time.time() + 200, usegmt=True), "301"]
    receiver.replies += [(503, {"retry-after": each}) for each in asked]
    with pytest.raises(NotDelivered, match="503"):
        Webhook(receiver.url, SECRET).send("test", {})
    assert waits == [7, pytest.approx(170, abs=30)]


def test_a_receiver_cannot_ask_for_more_than_an_hour(receiver):
    receiver.replies.append((503, {"retry-after": "9" * 500}))
    assert endpoint.Endpoint(receiver.url, b"key").post("id", b"{}").retry_after == 3600


def test_a_failure_is_logged_without_the_secret_or_the_path(receiver, caplog):
    caplog.set_level(logging.DEBUG)
    receiver.usual = 400
    webhook = Webhook(receiver.url, SECRET)
    webhook(ApprovalDecided(activity_id="a", approval_id="b", decision="approved"))
    assert "the reply was 400" in caplog.text
    assert not any(hidden in caplog.text + repr(webhook) for hidden in (SECRET[6:], "token"))


@pytest.mark.parametrize(
    "wrong", [{"url": "http://hooks.test"}, {"url": None}, {"secret": "hunter2!"}, {"attempts": 0}]
)
def test_an_unsafe_setting_is_refused_before_anything_is_sent(wrong):
    with pytest.raises(OpenBoxError) as refused:
        Webhook(**{"url": "https://hooks.test", "secret": SECRET} | wrong)
    assert "hunter2" not in str(refused.value)


def test_a_process_that_pauses_and_exits_still_delivers_the_masked_request(receiver, store_address):
    receiver.replies.append(503)
    script = f"""
import asyncio, sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from openbox_governance import OpenBoxAgentRTGovernance
from openbox_governance.approvals import Webhook
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user
rule = dict(id="ask", tool="pay", verdict="require_approval")
policy = dict(rules=[rule], redact=[{{"find": ["email"], "in": ["record"]}}])
governance = OpenBoxAgentRTGovernance(policy=policy, store={store_address!r}, on_approval="pause")
governance.subscribe(Webhook({receiver.url!r}, {SECRET!r}))
loop = governance.govern_loop(loop_of([call("pay", to="a@example.com", amount=5)], Tools("pay")))
print(asyncio.run(loop.run(AGENT, user())).approval_ids[0])
"""
    approval_id = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).strip()
    _, (_, body) = receiver.got
    message = json.loads(body)
    assert (message["type"], message["data"]["approval_id"]) == ("approval.requested", approval_id)
    assert b"amount" in body
    assert b"a@example.com" not in body
