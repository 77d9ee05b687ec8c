"""Where messages go: a signed webhook, or a service that Apprise knows, such as Slack, Teams or mail."""

import hashlib
import logging
import re
from abc import ABC, abstractmethod
from urllib.parse import unquote

from openbox_core.errors import OpenBoxConfigError

from ..approvals.endpoint import Endpoint, Failure, payload
from ..installing import extra_command
from ..store import Store
from .messages import Message
from .wording import notice_of

# Apprise's own command takes such a list. Here the second address would pass for a part of the first.
_SECOND_ADDRESS = re.compile(r"[\s,]\w+://")
_RECIPIENTS = re.compile(r"[?&](to|cc|bcc)=([^&]*)", re.IGNORECASE)


class Destination(ABC):
    """Its address may hold a secret. `label` does not, and starts with `kind`."""

    def __init__(self, kind: str, url: str, name: str) -> None:
        if _SECOND_ADDRESS.search(url):
            raise OpenBoxConfigError("It holds more than one address. Give each with a flag of its own.")
        self.kind, self.label, self._url = kind, f"{kind} {name}", url

    def __repr__(self) -> str:
        return f"<{self.label}>"

    def id_in(self, store: Store) -> str:
        """The same on every replica. The hash is slow, since an address may hold a weak password."""
        salt = store.tag("destination", self.kind).encode()
        return hashlib.scrypt(self._url.encode(errors="backslashreplace"), salt=salt, n=2**14, r=8, p=1, dklen=16).hex()

    @abstractmethod
    def send(self, message: Message, public_url: str | None) -> Failure | None:
        """Make one attempt."""


class WebhookDestination(Destination):
    def __init__(self, url: str, key: bytes) -> None:
        self._endpoint = Endpoint(url, key)
        super().__init__("webhook", url.strip(), self._endpoint.host)

    def send(self, message: Message, public_url: str | None) -> Failure | None:
        return self._endpoint.post(message.id, payload(message.type, message.data, message.at / 1e6))


class AppriseDestination(Destination):
    def __init__(self, url: str) -> None:
        try:
            import apprise
            from apprise.plugins.email import NotifyEmail
        except ImportError:
            raise OpenBoxConfigError(f"It needs the notify extra. Run: {extra_command('notify')}") from None

        # Its log quotes addresses and replies, and hides only what it guesses to be secret.
        logging.getLogger("apprise").disabled = True
        asset = apprise.AppriseAsset(app_id="OpenBox", app_desc="OpenBox governance", http_redirects=False)
        try:
            service = apprise.Apprise.instantiate(url.strip(), asset=asset)
        except Exception:  # each service has its own parser, whose message may quote the address
            service = None
        if service is None:
            raise OpenBoxConfigError(
                "Apprise cannot use this address. Give one such as slack://TOKEN_A/TOKEN_B/TOKEN_C or "
                "mailtos://USER:PASSWORD@HOST?to=ADDRESS, and percent-encode any punctuation in a password."
            )
        if isinstance(service, NotifyEmail) and not service.targets:
            raise OpenBoxConfigError("It names no valid recipient. End it with ?to=ADDRESS.")
        if isinstance(service, NotifyEmail):
            _require_recipients(url, [*(address for _, address in service.targets), *service.cc, *service.bcc])
        self._service = service
        super().__init__("notify", url.strip(), str(service.service_name))

    def send(self, message: Message, public_url: str | None) -> Failure | None:
        from apprise import NotifyFormat
        from apprise.conversion import text_to_markdown

        notice = notice_of(message, public_url)
        # The link comes first, since some services cut a long text.
        if self._service.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN:
            # Apprise's own conversion would escape our link too.
            link = [f"[Open the console]({notice.link})"] if notice.link else []
            body, form = "\n\n".join([*link, *map(text_to_markdown, notice.lines)]), NotifyFormat.MARKDOWN
        else:
            body, form = "\n".join(filter(None, [notice.link, *notice.lines])), NotifyFormat.TEXT
        # Not through `Apprise.notify`, which expands emojis and escapes, and whose threads would hold up an exit.
        if self._service.notify(body=body, title=notice.title, body_format=form):
            return None
        return Failure("the service could not be reached, or refused it", throttles=True)


def _require_recipients(url: str, taken: list[str]) -> None:
    """Apprise passes over a recipient that it cannot read, and that person would never hear of a request."""
    for name, listed in _RECIPIENTS.findall(url):
        for number, typed in enumerate(re.split("[,;]", unquote(listed).lower()), 1):
            if typed.strip() and "=" not in typed and not any(address.lower() in typed for address in taken):
                raise OpenBoxConfigError(
                    f"Recipient {number} after {name}= would get no mail. "
                    f"Give {name}= once, with whole addresses and commas between them."
                )
