"""A view of the requests between the SDK and our own server, with faults to put in their way."""

import json

import httpx
import pytest

from openbox_governance import Governance
from openbox_governance.store import records
from openbox_governance.transport.connections import Connections


class Wire:
    """`requests` has the last word of each path, with its events. `fault(name, events)` may name what goes wrong:

    a status, "down", "lost" for a reply that never arrives, or "older" for a replica without the batch route.
    """

    def __init__(self):
        self.requests, self.headers, self.fault = [], [], lambda name, events: None

    def sent(self, name):
        return [events for each, events in self.requests if each == name]


@pytest.fixture
def wire(monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.client._backoff", lambda _: 0.001)
    monkeypatch.setattr("openbox_governance.transport.sender.FIRST_PAUSE_SECONDS", 0.005)
    monkeypatch.setattr("openbox_governance.transport.sender.LONGEST_PAUSE_SECONDS", 0.02)
    wire, send = Wire(), Connections._send

    async def watched(self, request, proxy):
        name, body = request.url.path.rpartition("/")[2], json.loads(request.content or "{}")
        events = body.get("events", [body] if name == "evaluate" else [])
        wire.requests.append((name, events))
        wire.headers.append(request.headers)
        fault = wire.fault(name, events)
        if isinstance(fault, int):
            return httpx.Response(fault, json={})
        if fault == "down":
            raise httpx.ConnectError("down")
        if fault == "older":
            request.url = request.url.copy_with(path="/api/v1/governance/unknown")
        response = await send(self, request, proxy)
        if fault == "lost":
            raise httpx.ReadError("lost")
        return response

    monkeypatch.setattr(Connections, "_send", watched)
    return wire


@pytest.fixture
def agent(tmp_path):
    """`agent(served, **options)` is a `Governance` that is closed with the test."""
    built = []

    def agent(served, **options):
        settings = served.options | {"store": tmp_path / "agent" / "store.db", "instrument": False} | options
        built.append(Governance(**settings))
        return built[-1]

    yield agent
    for governance in built:
        governance.close()


@pytest.fixture
def recorded():
    def recorded(served, run_id="run"):
        with served.store.read() as tx:
            return records.of_run(tx, run_id)

    return recorded
