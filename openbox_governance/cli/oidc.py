"""The flags of `serve` for single sign-on, and their check at start."""

import importlib.util
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from openbox_core.errors import OpenBoxConfigError

from ..installing import extra_command

if TYPE_CHECKING:
    from ..oidc.provider import Provider
    from ..policy import Policy

SECRET = "OPENBOX_OIDC_SECRET"

OidcIssuer = Annotated[
    str | None, typer.Option(metavar="URL", help="Let people sign in through this OpenID Connect provider.")
]
OidcClientId = Annotated[
    str | None, typer.Option(metavar="ID", help=f"This server's client there. Its secret is read from {SECRET}.")
]
OidcRoles = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GROUP=ROLE", help="Let a group of the provider in as approver, auditor or viewer. Repeat for others."
    ),
]


def checked_provider(
    issuer: str | None, client_id: str | None, pairs: Sequence[str] | None, public_url: str | None
) -> "Provider | None":
    """The provider that the flags name, once it has answered and has accepted the client. None without the flags."""
    if issuer is None and client_id is None and not pairs:
        return None
    client_id, secret = (client_id or "").strip(), os.environ.get(SECRET, "").strip()
    needed = {"--oidc-issuer": issuer, "--oidc-client-id": client_id, "--oidc-role": pairs, SECRET: secret}
    if missing := [name for name, value in needed.items() if not value]:
        raise OpenBoxConfigError(f"Single sign-on also needs {' and '.join(missing)}.")
    for name, value in (("--oidc-client-id", client_id), (SECRET, secret)):
        if not value.isprintable():
            raise OpenBoxConfigError(f"{name} holds a line break or a hidden character. Copy it again.")
    roles = _read_roles(pairs or ())
    if not importlib.util.find_spec("joserfc"):
        raise OpenBoxConfigError(f"--oidc-issuer needs the oidc extra. Run: {extra_command('oidc')}")
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    # In a thread of its own, since the caller's may already have a loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _connect(str(issuer), client_id, secret, roles, public_url)).result()


def unfilled_groups(policy: "Policy") -> list[str]:
    """Warnings for a server without single sign-on. `policy lint` cannot know whether there will be one."""
    return [
        f'{rule.place}: nobody is in the group {group}. Add people under "groups", or give --oidc-issuer.'
        for rule in policy.rules
        for group in (rule.approvers.empty_groups if rule.approvers else ())
    ]


async def _connect(
    issuer: str, client_id: str, secret: str, roles: dict[str, str], public_url: str | None
) -> "Provider":
    import httpx

    from ..oidc import CALLBACK, ProviderFault
    from ..oidc.discovery import discover
    from ..oidc.provider import Provider

    try:
        tls = httpx.create_ssl_context()
    except OSError as fault:
        raise OpenBoxConfigError(f"--oidc-issuer: the certificates in SSL_CERT_FILE cannot be read: {fault}.") from None
    try:
        provider = Provider(await discover(tls, issuer), client_id, secret, roles, tls)
        await provider.keys()
        is_refused = await provider.refuses_client((public_url or "http://127.0.0.1") + CALLBACK)
    except ProviderFault as fault:
        raise OpenBoxConfigError(f"--oidc-issuer cannot be used. {fault}") from None
    if is_refused:
        raise OpenBoxConfigError(f"The provider refuses this --oidc-client-id with this {SECRET}. Copy both again.")
    return provider


def _read_roles(pairs: Sequence[str]) -> dict[str, str]:
    from ..policy.people import is_distinct, plain_name

    roles: dict[str, str] = {}
    for pair in pairs:
        # A group from a directory has equals signs of its own, as in cn=finance,ou=groups.
        named, _, role = pair.rpartition("=")
        group, role = plain_name(named), plain_name(role)
        if not group or role not in ("approver", "auditor", "viewer"):
            fault = f"{pair!r} is not GROUP=approver, GROUP=auditor or GROUP=viewer."
        elif not is_distinct(named.strip()):
            fault = f"{named!a} has a character that is hidden, or is read as other letters. Use another group."
        elif roles.setdefault(group, role) != role:
            fault = f"{group!r} is given two roles. Keep the one that allows more."
        else:
            continue
        raise OpenBoxConfigError(f"--oidc-role: {fault}")
    return roles
