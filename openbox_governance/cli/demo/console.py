"""`demo --console`: a server on loopback, with a store that is thrown away, and a browser that is signed in."""

import asyncio
import contextlib
import logging
import signal
import socket
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator
from pathlib import Path

from starlette.applications import Starlette

from ...approvals import Approvals
from ...engine import Engine, LivePolicy
from ...engine.keys import record_key
from ...server import create_app
from ...server.connections import HttpServer
from ...server.console.sign_in import link_for
from ...store import keys, open_store
from ..serve_address import listen
from .samples import AGENTS, sample_runs

POLICY = Path(__file__).with_name("team.yaml")
_PEOPLE = {"maria": "approver", "omar": "approver", "audit": "auditor", "guest": "viewer"}


def open_console() -> None:
    print("The model is scripted and the data is made up. The agents, the policy and the record are real.")
    logging.getLogger("openbox_governance").setLevel(logging.ERROR)  # it would warn that calls are waiting
    with (
        tempfile.TemporaryDirectory() as folder,
        open_store(f"{folder}/governance.db") as store,
        listen("127.0.0.1", 0) as listener,
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with store.write() as tx:
            made = {name: keys.create(tx, name, _PEOPLE.get(name, "agent")) for name in (*AGENTS, *_PEOPLE)}
            for key, _ in made.values():
                record_key(tx, key, "created", "the demo")
        app = create_app(Engine(LivePolicy(POLICY), store))
        routes = {name: link_for(made[name][0]) for name in _PEOPLE}
        app.router.routes += routes.values()
        links = {name: url + route.path for name, route in routes.items()}
        with _serving(app, listener), contextlib.suppress(KeyboardInterrupt):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            asyncio.run(_show(url, {name: made[name][1] for name in AGENTS}, Approvals(store), links))


async def _show(url: str, secrets: dict[str, str], approvals: Approvals, links: dict[str, str]) -> None:
    async with sample_runs(url, secrets, approvals):
        print("\nThese links sign you in:")
        for name, link in links.items():
            print(f"  {f'{name} ({_PEOPLE[name]})':18}{link}")
        print("\nPress Ctrl-C to stop. Nothing is kept.", flush=True)
        threading.Thread(target=webbrowser.open, args=(links["maria"],), daemon=True).start()
        await asyncio.Event().wait()


@contextlib.contextmanager
def _serving(app: Starlette, listener: socket.socket) -> Iterator[None]:
    """In a thread, so that it still answers while Ctrl-C ends the agents' runs."""
    server = HttpServer(app, timeout_graceful_shutdown=1)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while thread.is_alive() and not server.started:
        time.sleep(0.01)
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
