"""The kinds of data that a policy can ask to have masked."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from . import accounts, addresses, credentials, phones

PLACEHOLDER = re.compile(r"<[A-Z][A-Z0-9_]{0,79}>")


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    label: str
    spans: Callable[[str], Iterable[tuple[int, int]]]
    # A cheap pattern that every hit contains. Most text has none, and is not scanned further.
    hint: str = ""
    # Whether a mapping's key says that its value is of this kind, and what such a value must look like.
    key: str | None = None
    value: str = "(?s:.+)"


BUILT_IN = {
    kind.name: kind
    for kind in (
        Kind("email", "EMAIL_ADDRESS", addresses.emails, "@"),
        Kind("card", "CREDIT_CARD", accounts.cards, "[0-9][0-9]"),
        Kind("iban", "IBAN_CODE", accounts.ibans, "[0-9][0-9]"),
        Kind("ssn", "US_SSN", accounts.ssns, "[0-9][0-9]", accounts.SSN_NAME, accounts.SSN_VALUE),
        Kind("phone", "PHONE_NUMBER", phones.phones, r"[0-9][0-9]|\+", phones.NAME, phones.VALUE),
        Kind("ip", "IP_ADDRESS", addresses.ips, r"\.[0-9]|:"),
        Kind("secret", "SECRET", credentials.secrets, credentials.HINT, credentials.NAME),
    )
}
