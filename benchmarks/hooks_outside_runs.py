"""What the hooks cost work that is outside any run. Exits with 1 if a workload is more than 5% slower."""

import http.client
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from openbox_governance import Governance

ROUNDS, BATCHES, TARGET = 20, 8, 1.05
SERVER = """
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\nok")
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


def workloads(directory, port):
    """Name, work and calls per batch."""
    kept, passing = os.path.join(directory, "kept"), Path(directory, "passing")
    Path(kept).write_text("x" * 4096)
    client, bare = httpx.Client(trust_env=False), http.client.HTTPConnection("127.0.0.1", port)

    def read():
        with open(kept) as file:
            file.read()

    def write():
        passing.write_text("x" * 4096)
        passing.unlink()

    def get():
        bare.request("GET", "/")
        bare.getresponse().read()

    return [
        ("Open and read 4 kB", read, 50),
        ("Write 4 kB and delete it", write, 20),
        ("os.open and os.close alone", lambda: os.close(os.open(kept, os.O_RDONLY)), 200),
        ("GET with httpx", lambda: client.get(f"http://127.0.0.1:{port}/"), 3),
        ("GET with http.client", get, 5),
    ]


def batch(work, calls):
    began = time.thread_time()
    for _ in range(calls):
        work()
    return (time.thread_time() - began) / calls


def measure(loads):
    times = {(name, hooked): [] for name, *_ in loads for hooked in (False, True)}
    building = {False: [], True: []}
    for number in range(ROUNDS):
        for hooked in (False, True) if number % 2 else (True, False):
            began = time.thread_time()
            with Governance(policy={"rules": []}, store=":memory:", instrument=hooked):
                building[hooked].append(time.thread_time() - began)
                for name, work, calls in loads:
                    times[name, hooked] += [batch(work, calls) for _ in range(BATCHES)]
    return times, building


def main():
    server = subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE)
    try:
        with tempfile.TemporaryDirectory() as directory:
            loads = workloads(directory, int(server.stdout.readline()))
            times, building = measure(loads)
    finally:
        server.terminate()
        server.wait()
    missed = False
    for name, *_ in loads:
        plain, hooked = min(times[name, False]), min(times[name, True])
        missed |= hooked / plain > TARGET
        print(f"| {name} | {plain * 1e6:.1f} µs | {hooked * 1e6:.1f} µs | {hooked / plain:.3f} |")
    print(f"Governance(): {min(building[False]) * 1e3:.1f} ms, with hooks {min(building[True]) * 1e3:.1f} ms")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
