import base64
import hashlib
import logging
import subprocess
import sys
import time
import traceback
import uuid
from email.utils import formatdate

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import openbox_governance as og


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_a_passing_fault_is_retried_with_the_same_event(gated, status):
    gated.core.on(tool="pay", times=2).reply({}, status)
    await gated.run()
    first, *again = gated.core.find(tool="pay")
    assert (again, gated.tools.ran) == ([first, first], ["pay"])


@pytest.mark.parametrize(("status", "attempts"), [(400, 1), (401, 1), (429, 4), (503, 4)])
async def test_retries_are_bounded(gated, status, attempts):
    gated.core.on(tool="pay").reply({}, status)
    await gated.refused(og.OpenBoxError)
    assert len(gated.core.find(tool="pay")) == attempts


async def test_a_retry_waits_for_retry_after(gated):
    arrivals = []
    gated.core.on(tool="pay", times=1).reply({}, 429, {"Retry-After": "0.3"})
    gated.core.on(tool="pay", where=lambda _: arrivals.append(time.monotonic())).block()
    await gated.run()
    assert arrivals[1] - arrivals[0] >= 0.29


@pytest.mark.parametrize(
    "value", ["3600", "inf", formatdate(time.time() + 86400, usegmt=True)], ids=["s", "inf", "date"]
)
async def test_a_retry_after_beyond_the_time_limit_refuses_without_a_retry(gated, value):
    gated.core.on(tool="pay", times=1).reply({}, 429, {"Retry-After": value})
    await gated.refused(og.GovernanceAPIError, "429", on_api_error="fail_open")


@pytest.mark.parametrize("then", ["hang", "down"])
async def test_an_outage_after_a_429_is_still_a_refusal(gated, then):
    getattr(gated.core.on(tool="pay"), then)()
    gated.core.on(tool="pay", times=1).reply({}, 429)
    await gated.refused(og.GovernanceAPIError, "429", on_api_error="fail_open", timeout_seconds=1)


async def test_the_time_limit_covers_all_the_retries_together(gated):
    gated.core.on(tool="pay", times=2).down().delay(0.7)
    await gated.refused(og.GovernanceAPIError, "timeout_seconds", timeout_seconds=1)


@pytest.mark.parametrize("source", ["options", "environment"])
async def test_each_attempt_is_signed_afresh(gated, source, monkeypatch):
    key = Ed25519PrivateKey.generate()
    identity = {
        "agent_did": f"did:aip:{uuid.uuid4()}",
        "agent_private_key": base64.b64encode(key.private_bytes_raw()).decode(),
    }
    for name, value in identity.items() if source == "environment" else ():
        monkeypatch.setenv(f"OPENBOX_{name.upper()}", value)
    gated.core.on(tool="pay", times=2).down()
    await gated.run(**identity if source == "options" else {})
    nonces = set()
    for request in gated.core.requests:
        did, stamp, nonce, signature = (
            request.headers[f"x-openbox-agent-{name}"] for name in ("did", "timestamp", "nonce", "signature")
        )
        signed = "\n".join([request.method, request.path, stamp, nonce, hashlib.sha256(request.body).hexdigest()])
        key.public_key().verify(base64.b64decode(signature), signed.encode())
        assert did == identity["agent_did"]
        nonces.add(nonce)
    assert len(nonces) == len(gated.core.requests) == 11


@pytest.mark.parametrize("secret", ["agent_private_key", "okta_agent_private_key", "workload_private_key"])
async def test_a_broken_private_key_refuses_and_is_not_quoted(gated, secret):
    settings = {secret: "sesame"} | ({"agent_did": f"did:aip:{uuid.uuid4()}"} if secret.startswith("agent") else {})
    error = await gated.refused(og.OpenBoxError, on_api_error="fail_open", **settings)
    assert "sesame" not in str(error)


@pytest.mark.parametrize("status", [200, 400, 401, 503])
async def test_a_key_that_the_server_echoes_reaches_no_error_log_or_event(gated, status, caplog):
    caplog.set_level(logging.DEBUG)
    gated.core.on(tool="pay").reply({"headers": f"Bearer {gated.core.api_key}"}, status)
    error = await gated.refused(og.OpenBoxError)
    assert gated.core.api_key not in repr([traceback.format_exception(error), caplog.text, gated.core.events])


@pytest.mark.parametrize(
    ("fault", "is_outage"),
    [
        (httpx.ConnectTimeout, True),
        (httpx.RemoteProtocolError, True),
        (httpx.LocalProtocolError, False),
        (httpx.DecodingError, False),
    ],
)
async def test_only_a_fault_of_the_network_is_an_outage(gated, respx_mock, fault, is_outage):
    respx_mock.post(f"{gated.core.url}/api/v1/governance/evaluate").mock(side_effect=fault)
    if is_outage:
        await gated.run(on_api_error="fail_open")
        assert gated.tools.ran == ["pay"]
    else:
        await gated.refused(og.GovernanceAPIError, fault.__name__, on_api_error="fail_open")


def test_a_client_of_a_server_does_not_load_the_engine():
    program = (
        "import sys; from openbox_governance import Governance; "
        "Governance(api_url='http://127.0.0.1:1', api_key='obx_test_a').close(); "
        "sys.exit('openbox_governance.engine' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
