import base64
import hmac
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from openbox_governance import OpenBoxError
from openbox_governance.approvals import NotDelivered, Webhook
from openbox_governance.observe import ApprovalDecided

KEY = bytes(range(32))
SECRET = "whsec_" + base64.b64encode(KEY).decode()


@pytest.fixture
def receiver():
    statuses, got = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            got.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            if status := statuses.pop(0) if statuses else 204:
                self.send_response(status)
                self.send_header("location", "/moved")
                self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/token", statuses, got
        server.shutdown()


def test_each_retry_is_signed_and_keeps_its_id(receiver):
    url, statuses, got = receiver
    statuses += [None, 503]
    message_id = Webhook(url, SECRET).send("approval.requested", {"tool": "pay"})
    assert [headers["webhook-id"] for headers, _ in got] == [message_id] * 3
    for headers, body in got:
        signed = f"{message_id}.{headers['webhook-timestamp']}.".encode() + body
        assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()


@pytest.mark.parametrize(("status", "tries"), [(307, 1), (400, 1), (429, 2)])
def test_a_redirect_is_not_followed_and_retries_end(receiver, status, tries):
    url, statuses, got = receiver
    statuses += [status] * 3
    with pytest.raises(NotDelivered, match=str(status)):
        Webhook(url, SECRET, attempts=2).send("test", {})
    assert len(got) == tries


def test_a_failure_is_logged_without_the_secret_or_the_path(receiver, caplog):
    url, statuses, _ = receiver
    statuses.append(400)
    webhook = Webhook(url, SECRET)
    webhook(ApprovalDecided(activity_id="a", approval_id="b", decision="approved"))
    assert "400" in caplog.text
    assert not any(hidden in caplog.text + repr(webhook) for hidden in (SECRET[6:], "token"))


@pytest.mark.parametrize(
    "wrong", [{"url": "http://hooks.test"}, {"url": None}, {"secret": "hunter2!"}, {"attempts": 0}]
)
def test_an_unsafe_setting_is_refused_before_anything_is_sent(wrong):
    with pytest.raises(OpenBoxError) as refused:
        Webhook(**{"url": "https://hooks.test", "secret": SECRET} | wrong)
    assert "hunter2" not in str(refused.value)


def test_a_process_that_pauses_and_exits_still_delivers_the_masked_request(receiver, store_address):
    url, statuses, got = receiver
    statuses.append(503)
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
governance.subscribe(Webhook({url!r}, {SECRET!r}))
loop = governance.govern_loop(loop_of([call("pay", to="a@example.com", amount=5)], Tools("pay")))
print(asyncio.run(loop.run(AGENT, user())).approval_ids[0])
"""
    approval_id = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).strip()
    _, (_, body) = got
    message = json.loads(body)
    assert (message["type"], message["data"]["approval_id"]) == ("approval.requested", approval_id)
    assert b"amount" in body
    assert b"a@example.com" not in body
