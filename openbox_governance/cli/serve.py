"""`openbox-governance serve`."""

import importlib.util
import ipaddress
import shlex
from collections.abc import Collection, Iterable
from typing import Annotated

import typer
from openbox_core.errors import OpenBoxConfigError

from ..defaults import DEFAULT_POLICY, DEFAULT_STORE
from ..installing import extra_command
from ..plain_text import visible
from .common import PolicyFor, StoreAddress, read_policy_for
from .serve_address import Host, Port, PublicUrl, listen, read_public_url


def serve(
    policy: Annotated[str, typer.Option(help="The policy file. A change takes effect at once.")] = DEFAULT_POLICY,
    policy_for: PolicyFor = None,
    port: Port = 8787,
    host: Host = "127.0.0.1",
    store: StoreAddress = DEFAULT_STORE,
    public_url: PublicUrl = None,
) -> None:
    """Serve verdicts to agents, and the console to people."""
    if not all(map(importlib.util.find_spec, ("jinja2", "starlette", "uvicorn"))):
        raise OpenBoxConfigError(f"serve needs the server extra. Run: {extra_command('server')}")
    from ..engine import Engine, LivePolicy
    from ..policy.agent_names import trusted_agent_names
    from ..server import create_app
    from ..server.connections import HttpServer
    from ..store import keys, open_store

    public_url = read_public_url(public_url)
    files = read_policy_for(policy_for or ())
    live = LivePolicy(policy, under=files)
    own = {name: LivePolicy(file) for name, file in files.items()}
    with open_store(store) as opened, listen(host, port) as listener:
        with opened.read() as tx:
            active = [key for key in keys.every(tx) if key.revoked_at is None]
        app = create_app(
            Engine(live, opened, own),
            public_url=public_url,
        )
        for file in (live, *own.values()):
            for place, message in trusted_agent_names(file.loaded):
                typer.echo(visible(f"Warning: {place}: {message}"), err=True)
        for line in _without_key(files, [key.name for key in active if key.role == "agent"]):
            typer.echo(visible(line), err=True)
        for line in greeting(*listener.getsockname()[:2], has_keys=bool(active)):
            typer.echo(line, err=True)
        HttpServer(app).run([listener])


def greeting(address: str, port: int, *, has_keys: bool) -> list[str]:
    lines = []
    if not ipaddress.ip_address(address).is_loopback:
        lines.append("Warning: other machines can reach this address, and keys travel unencrypted. Put TLS in front.")
    if not has_keys:
        lines.append(
            "Warning: this store has no active key, so every request is refused. "
            "Run: openbox-governance keys create NAME --role agent"
        )
    host = f"[{address}]" if ":" in address else address
    return [*lines, f"Listening on http://{host}:{port}"]


def _without_key(names: Iterable[str], agents: Collection[str]) -> list[str]:
    from ..policy.errors import did_you_mean, quote

    return [
        f"Warning: no active agent key is named {quote(name)}, so its --policy-for file judges nothing. "
        + (did_you_mean(name, agents) or f"Run: openbox-governance keys create {shlex.quote(name)} --role agent")
        for name in names
        if name not in agents
    ]
