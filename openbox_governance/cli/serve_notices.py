"""The flags of `serve` that say whom to tell."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from openbox_core.errors import OpenBoxConfigError

if TYPE_CHECKING:
    from ..notices import Destination

_SECRET = "OPENBOX_WEBHOOK_SECRET"
_WEBHOOKS = "OPENBOX_WEBHOOK_URLS"
_NOTIFY = "OPENBOX_NOTIFY_URLS"

WebhookUrls = Annotated[
    list[str] | None,
    typer.Option(
        metavar="URL",
        help=f"Post requests, votes, decisions and freezes here, signed with {_SECRET}. "
        f"Repeatable, and adds to {_WEBHOOKS}.",
    ),
]
NotifyUrls = Annotated[
    list[str] | None,
    typer.Option(
        metavar="URL",
        help=f"Tell people of them at this Apprise address: Slack, Teams, mail. Repeatable, and adds to {_NOTIFY}.",
    ),
]


def read_destinations(webhooks: Sequence[str], addresses: Sequence[str]) -> list["Destination"]:
    """A mistaken address is named by its place and never quoted, since it may hold a secret."""
    from ..approvals.endpoint import read_secret
    from ..notices import AppriseDestination, Destination, WebhookDestination

    destinations: list[Destination] = []
    for place, url in _given("--webhook", webhooks, _WEBHOOKS):
        secret = os.environ.get(_SECRET, "")
        with _blaming(f"--webhook needs {_SECRET}, which is {'malformed' if secret else 'not set'}"):
            key = read_secret(secret)
        with _blaming(f"{place} cannot be used"):
            destinations.append(WebhookDestination(url, key))
    for place, url in _given("--notify", addresses, _NOTIFY):
        with _blaming(f"{place} cannot be used"):
            destinations.append(AppriseDestination(url))
    return destinations


def _given(flag: str, values: Sequence[str], variable: str) -> Iterator[tuple[str, str]]:
    """Each address with its place. Typer's `envvar` would drop the variable's addresses once the flag is given."""
    for name, urls in ((flag, values), (variable, os.environ.get(variable, "").split())):
        for number, url in enumerate(urls, 1):
            yield name if len(urls) == 1 else f"{name} number {number}", url


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except OpenBoxConfigError as fault:
        raise OpenBoxConfigError(f"{what}. {fault}") from None
