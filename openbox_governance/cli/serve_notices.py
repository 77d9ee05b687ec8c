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

WebhookUrls = Annotated[
    list[str] | None,
    typer.Option(
        metavar="URL",
        envvar="OPENBOX_WEBHOOK_URLS",
        help=f"Post requests, votes, decisions and freezes here, signed with {_SECRET}. Repeatable.",
    ),
]
NotifyUrls = Annotated[
    list[str] | None,
    typer.Option(
        metavar="URL",
        envvar="OPENBOX_NOTIFY_URLS",
        help="Tell people of them at this Apprise address: Slack, Teams, mail. Repeatable.",
    ),
]


def read_destinations(webhooks: Sequence[str], addresses: Sequence[str]) -> list["Destination"]:
    """A mistaken address is named by its place and never quoted, since it may hold a secret."""
    from ..approvals.endpoint import read_secret
    from ..notices import AppriseDestination, Destination, WebhookDestination

    destinations: list[Destination] = []
    for number, url in enumerate(webhooks, 1):
        secret = os.environ.get(_SECRET, "")
        with _blaming(f"--webhook needs {_SECRET}, which is {'malformed' if secret else 'not set'}"):
            key = read_secret(secret)
        with _blaming(_place("--webhook", number, len(webhooks))):
            destinations.append(WebhookDestination(url, key))
    for number, url in enumerate(addresses, 1):
        with _blaming(_place("--notify", number, len(addresses))):
            destinations.append(AppriseDestination(url))
    return destinations


def _place(flag: str, number: int, of: int) -> str:
    return f"{flag} cannot be used" if of == 1 else f"{flag} number {number} cannot be used"


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except OpenBoxConfigError as fault:
        raise OpenBoxConfigError(f"{what}. {fault}") from None
