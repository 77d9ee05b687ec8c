"""Verdicts per second at 64 connections, beside an empty route: python benchmarks/serve.py [SECONDS] [POSTGRES_URL]

The empty route is added to the real application, in the same process, and is sent the same requests. Each connection
is one run after another, of 20 tool calls each. PostgreSQL is measured if a URL is given: use a scratch database.
"""

import contextlib
import json
import selectors
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from openbox_core.client import EVALUATE_PATH

from openbox_governance.store import keys, open_store

CONNECTIONS = 64
ROUNDS = 3
POLICY = """
version: 1
rules:
  - {id: no-deletes, tool: "delete_*", verdict: block}
  - {id: large, tool: issue_refund, when: args.amount > 100, verdict: require_approval}
"""


def serve(policy, address, port):
    from starlette.responses import Response
    from starlette.routing import Route

    from openbox_governance.engine import Engine, LivePolicy
    from openbox_governance.server import create_app
    from openbox_governance.server.connections import HttpServer

    async def empty(request):
        return Response(b"{}", media_type="application/json")

    app = create_app(Engine(LivePolicy(policy), open_store(address)))
    app.router.routes.insert(0, Route("/empty", empty, methods=["POST"]))
    listener = socket.create_server(("127.0.0.1", int(port)), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    HttpServer(app).run([listener])


def requests(path, key):
    event = {"event_type": "ActivityStarted", "workflow_id": "RUN", "run_id": "RUN", "workflow_type": "Support"}
    event |= {"activity_id": "CALL", "activity_type": "issue_refund", "activity_input": [{"amount": 20}]}
    template = json.dumps(event)
    while True:
        of_run = template.replace("RUN", str(uuid.uuid4()))
        for call in range(20):
            body = of_run.replace("CALL", str(call))
            head = f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {key}\r\n"
            yield f"{head}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


class Client:
    def __init__(self, port, source):
        self.socket, self.source = socket.create_connection(("127.0.0.1", port)), source
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self):
        self.received, self.sent_at = b"", time.perf_counter()
        self.socket.sendall(next(self.source))

    def answer(self):
        """The body, once it is whole."""
        chunk = self.socket.recv(65536)
        assert chunk, "the server closed the connection"
        self.received += chunk
        head, _, body = self.received.partition(b"\r\n\r\n")
        if not body or len(body) < int(head.partition(b"content-length: ")[2].partition(b"\r")[0]):
            return None
        assert head.startswith(b"HTTP/1.1 200"), self.received
        return body


def load(port, path, key, seconds):
    """Each answer's latency, and the time that they all took."""
    latencies = []
    with selectors.DefaultSelector() as selector:
        clients = [Client(port, requests(path, key)) for _ in range(CONNECTIONS)]
        began = time.perf_counter()
        for client in clients:
            selector.register(client.socket, selectors.EVENT_READ, client)
            client.send()
        while selector.get_map():
            for ready, _ in selector.select():
                if (body := ready.data.answer()) is None:
                    continue
                assert path == "/empty" or b'"allow"' in body, body
                latencies.append((now := time.perf_counter()) - ready.data.sent_at)
                if now < began + seconds:
                    ready.data.send()
                else:
                    selector.unregister(ready.fileobj).fileobj.close()
    return latencies, time.perf_counter() - began


def wait_for(server, port):
    while server.poll() is None:
        try:
            return socket.create_connection(("127.0.0.1", port)).close()
        except ConnectionRefusedError:
            time.sleep(0.05)
    sys.exit("The server did not start.")


@contextlib.contextmanager
def running(policy, address):
    """A warm server's port, and a key for it."""
    with open_store(address) as store, store.write() as tx:
        key = keys.create(tx, "benchmark", "agent")[1]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, __file__, "--serve", policy, address, str(port)]) as server:
        try:
            wait_for(server, port)
            load(port, EVALUATE_PATH, key, 0.3)
            yield port, key
        finally:
            server.terminate()


def rate(results):
    return sum(len(latencies) for latencies, _ in results) / sum(took for _, took in results)


def measure(name, policy, address, seconds):
    rounds = {"/empty": [], EVALUATE_PATH: []}
    with running(policy, address) as (port, key):
        for path in [*rounds] * ROUNDS:  # in turns, so that a busy moment costs both
            rounds[path].append(load(port, path, key, seconds / ROUNDS))
    rates = []
    for label, results in zip(("empty route", "verdicts"), rounds.values(), strict=True):
        latencies = sorted(latency for each, _ in results for latency in each)
        rates.append(rate(results))
        p99 = latencies[len(latencies) * 99 // 100] * 1000
        print(f"{name:<10} {label:<11} {rates[-1]:>7,.0f} a second, p99 {p99:6.1f} ms, {rates[-1] / rates[0]:.0%}")


def main(seconds="9", postgres_url=None):
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "openbox.yaml")
        policy.write_text(POLICY)
        measure("SQLite", policy, f"{folder}/governance.db", float(seconds))
        if postgres_url:
            measure("PostgreSQL", policy, postgres_url, float(seconds))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
