"""Agents work while replicas and their database are killed and frozen: python -m benchmarks.chaos [FAULTS] [SEED]

It starts its own PostgreSQL, two `serve` replicas behind a TCP balancer, and 8 agent processes. The seed fixes the
faults and each agent's choices, but not how they interleave. It exits with 1 if a check in `chaos_checks.py` fails.
"""

import asyncio
import contextlib
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import httpx

from openbox_governance.store import keys, open_store
from tests.postgres import own_server, stopped

from . import chaos_agent, chaos_checks

KINDS = ("kill a replica", "freeze a replica", "kill the database", "freeze the database")
ROOT = Path(__file__).parent.parent


def within(seconds, ready, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (found := ready()) and time.monotonic() < deadline:
        time.sleep(pause)
    return found


class Replica:
    def __init__(self, home, address):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.options = ["--policy", home / "openbox.yaml", "--store", address, "--port", str(self.port)]
        self.log = home / f"replica-{self.port}.log"
        self.start()

    def start(self):
        with self.log.open("a") as log:
            command = [sys.executable, "-m", "openbox_governance", "serve", *self.options]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def is_healthy(self):
        assert self.process.poll() is None, f"A replica ended by itself:\n{self.log.read_text()[-2000:]}"
        try:
            return httpx.get(f"http://127.0.0.1:{self.port}/health", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False


@contextlib.contextmanager
def balancer(ports):
    """Its URL. Each connection goes to the next replica that accepts it, which a frozen one still does."""
    turns, done = itertools.cycle(ports), threading.Event()

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()

    async def connect(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            for port in [next(turns), *ports]:
                with contextlib.suppress(OSError):
                    replies, requests = await asyncio.open_connection("127.0.0.1", port)
                    await asyncio.gather(copy(reader, requests), copy(replies, writer))
                    break

    async def serve(listener):
        with contextlib.closing(await asyncio.start_server(connect, sock=listener)):
            await asyncio.to_thread(done.wait)

    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    with in_thread(lambda: asyncio.run(serve(listener)), done):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextlib.contextmanager
def in_thread(work, done):
    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def approver(url, key):
    """The ids of the calls to which it has said yes, whether or not that arrived."""
    approved, done = set(), threading.Event()

    def decide():
        headers = {"authorization": f"Bearer {key}"}
        with httpx.Client(base_url=f"{url}/api/v1", headers=headers, trust_env=False, timeout=2) as http:
            while not done.wait(0.2):
                with contextlib.suppress(httpx.HTTPError):
                    for request in http.get("/approvals").raise_for_status().json():
                        if is_wanted := request["args"]["is_wanted"]:
                            approved.add(request["args"]["id"])
                        http.post(f"/approvals/{request['id']}/{'approve' if is_wanted else 'reject'}", json={})

    with in_thread(decide, done):
        yield approved


@contextlib.contextmanager
def agent(url, key, home, name, seed):
    command = [sys.executable, "-m", chaos_agent.__name__, url, home, name, str(seed)]
    with (home / f"{name}.log").open("w") as log:
        environment = os.environ | {"OPENBOX_API_KEY": key}
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log, bufsize=0, cwd=ROOT, env=environment)
    with process:
        try:
            yield process
        finally:
            process.kill()


def journal_in(home):
    return [json.loads(line) for path in home.glob("*.journal") for line in path.read_text().split("\n")[:-1]]


def count_in(home, what):
    """Nothing is parsed, which would keep the balancer's thread from running."""
    return sum(path.read_bytes().count(f'"what": "{what}"'.encode()) for path in home.glob("*.journal"))


def strike(kind, seconds, replica, database):
    if kind.startswith("freeze"):
        with stopped(replica.process.pid) if "replica" in kind else database.frozen():
            time.sleep(seconds)
    else:
        victim = replica if "replica" in kind else database
        victim.kill()
        time.sleep(seconds)
        victim.start()


def torment(faults, seed, replicas, database, home):
    """Each kind comes once in every four faults. The next one comes as soon as some calls have run again."""
    chance, kinds = random.Random(seed), []
    for _ in range(faults):
        ran = count_in(home, "ran")
        assert within(60, lambda ran=ran: count_in(home, "ran") >= ran + 10), "No calls ran for a minute."
        assert within(60, lambda: all(replica.is_healthy() for replica in replicas)), "A replica did not recover."
        kinds = kinds or chance.sample(KINDS, len(KINDS))
        seconds = chance.uniform(0.1, 2 * chaos_agent.TIMEOUT_SECONDS)
        strike(kind := kinds.pop(), seconds, chance.choice(replicas), database)
        yield kind


def wind_down(agents, store, home):
    for process in agents:
        assert process.poll() is None, (home / f"{process.args[-2]}.log").read_text()[-2000:]
        process.stdin.write(b"stop\n")
    assert within(60, lambda: count_in(home, "stopped") == len(agents)), "An agent did not stop."
    within(20, lambda: not chaos_checks.open_runs(store), pause=0.5)
    for process in agents:
        process.stdin.close()
    assert [process.wait(60) for process in agents] == [0] * len(agents)


def chaos(database, home, faults=50, seed=1, agents=8):
    """What went wrong, and how often each case came up."""
    (home / "openbox.yaml").write_text(chaos_agent.POLICY)
    address = database.new_database()
    with open_store(address) as store, store.write() as tx:
        key = {role: keys.create(tx, role, role)[1] for role in ("agent", "approver")}
    with contextlib.ExitStack() as stack:
        replicas = [Replica(home, address) for _ in range(2)]
        for replica in replicas:
            stack.callback(replica.kill)
        url = stack.enter_context(balancer([replica.port for replica in replicas]))
        assert within(60, lambda: all(replica.is_healthy() for replica in replicas)), "A replica did not start."
        approved = stack.enter_context(approver(url, key["approver"]))
        working = [stack.enter_context(agent(url, key["agent"], home, f"agent{n}", seed)) for n in range(agents)]
        assert within(300, lambda: len(list(home.glob("*.journal"))) == agents), "An agent did not start."
        struck = Counter(torment(faults, seed, replicas, database, home))
        store = stack.enter_context(open_store(address))
        wind_down(working, store, home)
        journal, kept = journal_in(home), chaos_checks.records_by_run(store)
        wrong = [
            *chaos_checks.faults_in_runs(store, journal, kept),
            *chaos_checks.faults_in_calls(journal, kept),
            *chaos_checks.faults_in_refusals(journal, kept, approved, home),
            *chaos_checks.faults_in_limit(journal, {"api_url": url, "api_key": key["agent"]}),
        ]
    return wrong, {**struck, **chaos_checks.reached(journal, kept)}


if __name__ == "__main__":
    with own_server() as server, tempfile.TemporaryDirectory() as folder:
        server.start()
        found, counts = chaos(server, Path(folder).resolve(), *map(int, sys.argv[1:]))
    print(*(f"{count:>7,}  {name}" for name, count in counts.items()), *found, f"{len(found)} checks failed", sep="\n")
    sys.exit(bool(found))
