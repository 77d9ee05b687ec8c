"""`openbox-governance serve`."""

import contextlib
import importlib.util
import ipaddress
import logging
import shlex
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from openbox_core.errors import OpenBoxConfigError, OpenBoxError

from ..defaults import DEFAULT_POLICY, DEFAULT_STORE
from ..installing import extra_command
from .common import PolicyFor, StoreAddress, read_policy_for
from .oidc import OidcClientId, OidcIssuer, OidcRoles, checked_provider, unfilled_groups
from .serve_address import Host, Port, PublicUrl, listen, read_public_url
from .serve_notices import NotifyUrls, WebhookUrls, read_destinations

if TYPE_CHECKING:
    from ..engine import Engine

log = logging.getLogger("openbox_governance.serve")


def serve(
    command: typer.Context,
    policy: Annotated[str, typer.Option(help="The policy file. A change takes effect at once.")] = DEFAULT_POLICY,
    policy_for: PolicyFor = None,
    share_policy: Annotated[
        bool, typer.Option("--share-policy", help='Let each agent fetch its own policy, for decide="local".')
    ] = False,
    port: Port = 8787,
    host: Host = "127.0.0.1",
    store: StoreAddress = DEFAULT_STORE,
    public_url: PublicUrl = None,
    webhook: WebhookUrls = None,
    notify: NotifyUrls = None,
    tls_cert: Annotated[str | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM chain.")] = None,
    tls_key: Annotated[str | None, typer.Option(metavar="FILE", help="The certificate's private key.")] = None,
    rate_limit: Annotated[
        str | None, typer.Option(metavar="N/PERIOD", help="Requests for each key, such as 100/s or 3000/m.")
    ] = None,
    log_format: Annotated[Literal["text", "json"], typer.Option(help="How the log is written.")] = "text",
    oidc_issuer: OidcIssuer = None,
    oidc_client_id: OidcClientId = None,
    oidc_role: OidcRoles = None,
) -> None:
    """Serve verdicts to agents, and the console to people."""
    require_server_extra("serve")
    from ..engine import Engine, LivePolicy
    from ..server import create_app
    from ..server.connections import HttpServer
    from ..server.logs import logging_as
    from ..server.rate_limit import RateLimit
    from ..server.tls import certificate_from
    from ..store import open_store

    with logging_as(is_json=log_format == "json"), _mistakes_logged(log_format == "json"):
        if command.args:  # Typer would quote them, and a second address for --notify holds a secret.
            raise OpenBoxConfigError("serve got a value with no flag before it. Repeat the flag for each value.")
        public_url = read_public_url(public_url)
        certificate = certificate_from(tls_cert, tls_key)
        limit = None if rate_limit is None else RateLimit(rate_limit)
        destinations = read_destinations(webhook or (), notify or ())
        provider = checked_provider(oidc_issuer, oidc_client_id, oidc_role, public_url)
        files = read_policy_for(policy_for or ())
        live = LivePolicy(policy, under=files)
        own = {name: LivePolicy(file) for name, file in files.items()}
        with open_store(store) as opened, listen(host, port) as listener:
            engine = Engine(live, opened, own)
            app = create_app(
                engine,
                public_url=public_url,
                destinations=destinations,
                rate_limit=limit,
                certificate=certificate,
                provider=provider,
                share_policy=share_policy,
            )
            _warn_of_setup(engine, has_sign_in=provider is not None)
            greet(*listener.getsockname()[:2], has_tls=certificate is not None, public_url=public_url)
            HttpServer(app, certificate).run([listener])


def require_server_extra(command: str) -> None:
    if not all(map(importlib.util.find_spec, ("jinja2", "prometheus_client", "starlette", "uvicorn"))):
        raise OpenBoxConfigError(f"{command} needs the server extra. Run: {extra_command('server')}")


@contextlib.contextmanager
def _mistakes_logged(is_json: bool) -> Iterator[None]:
    """Whatever collects a JSON log must be able to read why the server did not start."""
    try:
        yield
    except OpenBoxError as mistake:
        if not is_json:
            raise
        log.error("%s", mistake)
        raise typer.Exit(2) from None


def greet(address: str, port: int, *, has_tls: bool, public_url: str | None) -> None:
    if not (has_tls or ipaddress.ip_address(address).is_loopback):
        if public_url and public_url.startswith("https:"):
            log.warning("this port has no TLS. Let only the proxy at %s reach it.", public_url)
        else:
            log.warning(
                "other machines can reach this address, and keys travel unencrypted. "
                "Give --tls-cert and --tls-key, or put TLS in front."
            )
    log.info(
        "Listening on %s://%s:%d", "https" if has_tls else "http", f"[{address}]" if ":" in address else address, port
    )


def _warn_of_setup(engine: "Engine", *, has_sign_in: bool) -> None:
    from ..policy.agent_names import trusted_agent_names
    from ..store import keys

    with engine.store.read() as tx:
        active = [key for key in keys.every(tx) if key.revoked_at is None]
    for file in engine.policies.files.values():
        for place, message in trusted_agent_names(file.loaded):
            log.warning("%s: %s", place, message)
        for line in () if has_sign_in else unfilled_groups(file.loaded):
            log.warning("%s", line)
    for line in _without_key(filter(None, engine.policies.files), [key.name for key in active if key.role == "agent"]):
        log.warning("%s", line)
    if not active:
        log.warning(
            "this store has no active key, so every request is refused. "
            "Run: openbox-governance keys create NAME --role agent"
        )


def _without_key(names: Iterable[str], agents: Collection[str]) -> list[str]:
    from ..policy.errors import did_you_mean, quote

    return [
        f"no active agent key is named {quote(name)}, so its --policy-for file judges nothing. "
        + (did_you_mean(name, agents) or f"Run: openbox-governance keys create {shlex.quote(name)} --role agent")
        for name in names
        if name not in agents
    ]
