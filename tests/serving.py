"""The real server on a loopback port: in a thread (`serving`), or as the real command (`serve_command`)."""

import asyncio
import contextlib
import re
import socket
import subprocess
import sys
import threading
import time

import httpx
import pytest
import yaml

from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.protocol.polls import write_status
from openbox_governance.protocol.reading import read_event
from openbox_governance.protocol.verdicts import write_verdict
from openbox_governance.server import create_app
from openbox_governance.server.connections import HttpServer
from openbox_governance.store import keys, open_store


class WireEngine(Engine):
    """An engine that takes and gives the dicts that are on the wire."""

    def evaluate(self, event, owner=""):
        typed = read_event(event)
        return write_verdict(super().evaluate(typed, owner), typed)

    def poll(self, run_id, activity_id, owner=""):
        status = super().poll(run_id, activity_id, owner)
        return status and write_status(status)


class Served:
    """`key` holds a secret for each role, under a key named after the role. `store` is the test's own connection."""

    def __init__(self, url, store, process=None):
        self.url, self.store, self.process = url, store, process
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=30, verify=False)  # roots load slowly
        self.key = {role: self.new_key(role, role) for role in keys.ROLES}

    def new_key(self, name, role):
        with self.store.write() as tx:
            return keys.create(tx, name, role)[1]

    def revoke(self, secret):
        (key,) = keys.by_secrets(self.store, [secret])
        with self.store.write() as tx:
            assert keys.revoke(tx, key.id)

    def ask(self, method, path, key="agent", **request):
        """`key` is a role, a secret or None."""
        bearer = {"authorization": f"Bearer {self.key.get(key, key)}"} if key else {}
        return self.http.request(method, path, headers=bearer | request.pop("headers", {}), **request)

    def get(self, path, key="approver", **request):
        return self.ask("GET", path, key, **request)

    def post(self, path, key="approver", **request):
        return self.ask("POST", path, key, **request)

    def evaluate(self, event, key="agent"):
        return self.post("/api/v1/governance/evaluate", key, json=event)

    def poll(self, run_id, activity_id, key="agent"):
        ids = {"workflow_id": run_id, "run_id": run_id, "activity_id": activity_id}
        return self.post("/api/v1/governance/approval", key, json=ids)

    def waiting(self):
        """The first request for approval, once there is one."""
        return until(lambda: self.get("/api/v1/approvals").json())[0]

    @property
    def options(self):
        """For `Governance(**served.options)`."""
        return {"api_url": self.url, "api_key": self.key["agent"], "approval_poll_interval_seconds": 0.05}


def event(event_type, run_id="run", **fields):
    return {"event_type": event_type, "workflow_id": run_id, "run_id": run_id, "workflow_type": "Support", **fields}


def tool_start(name, args=None, run_id="run", activity_id="call", **fields):
    sent = {"activity_id": activity_id, "activity_type": name, "activity_input": [args or {}]}
    return event("ActivityStarted", run_id, **sent, **fields)


def until(ready, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := ready()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return found


def _policy_file(path, policy):
    path.write_text(policy if isinstance(policy, str) else yaml.safe_dump({"version": 1, **(policy or {})}))
    return str(path)


class QuickToStop(HttpServer):
    """Uvicorn sleeps 0.1 s before it sees that it should stop, and again after it closes. Its clock skips both."""

    async def startup(self, sockets=None):
        self._loop = asyncio.get_running_loop()
        await super().startup(sockets)

    def stop(self):
        self.should_exit = True
        if self.started:
            with contextlib.suppress(RuntimeError):  # it has just closed
                self._loop.call_soon_threadsafe(self._skip_a_sleep)

    async def shutdown(self, sockets=None):
        self._loop.call_soon(self._skip_a_sleep)
        await super().shutdown(sockets)

    def _skip_a_sleep(self):
        earlier = self._loop.time
        self._loop.time = lambda: earlier() + 0.1


@contextlib.contextmanager
def server_thread(policy_file, address, policy_for=None, **app_options):
    """A server that follows this policy file, for as long as the block lasts."""
    with contextlib.ExitStack() as stack:
        own = {name: LivePolicy(file) for name, file in (policy_for or {}).items()}
        engine = Engine(LivePolicy(policy_file, under=own), stack.enter_context(open_store(address)), own)
        app, certificate = create_app(engine, **app_options), app_options.get("certificate")
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = QuickToStop(app, certificate, log_level=None, timeout_graceful_shutdown=1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        stack.callback(thread.join, 30)
        stack.callback(server.stop)
        until(lambda: server.started)
        url = f"{'https' if certificate else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        served = Served(url, stack.enter_context(open_store(address)))
        stack.callback(served.http.close)
        yield served


@pytest.fixture
def serving(store_address, tmp_path_factory):
    """`serving(policy)` starts a server. The policy is YAML text, or a mapping that needs no `version`."""
    with contextlib.ExitStack() as stack:

        def start(policy=None, address=store_address, **app_options):
            policy_file = _policy_file(tmp_path_factory.mktemp("served") / "openbox.yaml", policy)
            return stack.enter_context(server_thread(policy_file, address, **app_options))

        yield start


@pytest.fixture(params=["embedded", "served"])
def judged_by(request, store_address, serving):
    """`Governance(**judged_by(policy))`. A test runs with the engine embedded, and again behind the server."""
    if request.param == "served":
        return lambda policy: serving(policy).options
    return lambda policy: {"policy": policy, "store": store_address, "approval_poll_interval_seconds": 0.05}


@pytest.fixture
def serve_command(store_address, tmp_path_factory):
    """As `serving`, in a process of its own: `served.process`, whose output is in the file `served.log`."""
    with contextlib.ExitStack() as stack:

        def start(policy=None, address=store_address, port=0, flags=()):
            home = tmp_path_factory.mktemp("served")
            log = home / "log"
            options = ["--policy", _policy_file(home / "openbox.yaml", policy), "--store", address, "--port", str(port)]
            with log.open("w") as output:
                command = [sys.executable, "-m", "openbox_governance", "serve", *options, *flags]
                process = subprocess.Popen(command, stdout=output, stderr=output)
            stack.callback(process.wait)
            stack.callback(process.kill)

            def listening():
                assert process.poll() is None, log.read_text()
                return re.search(r"https?://127\.0\.0\.1:\d+(?=\D)", log.read_text())

            served = Served(until(listening)[0], stack.enter_context(open_store(address)), process)
            served.log = log
            stack.callback(served.http.close)
            return served

        yield start
