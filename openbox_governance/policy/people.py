"""The people who vote and grant, and how each is known."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

# "name" is one that the caller only states, and "key" is a key's name on a server without single sign-on. With single
# sign-on, a key is linked to the address that `keys create --person` gave it, or else stands for nobody.
Via = Literal["name", "key", "unlinked key", "linked key", "sign-in"]

# It has no colon, so that no address can be spelled like an unlinked key.
_ADDRESS = re.compile(r'[^\s@:,;<>()"\\]{1,64}@[^\s@:,;<>()"\\]{1,255}')


def plain_name(name: str) -> str:
    """The form in which names are compared."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def is_distinct(name: str) -> bool:
    """False for a name that would be compared as another, as "straße" is as "strasse"."""
    return name.isprintable() and not any(plain_name(char).isascii() for char in name if not char.isascii())


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text)) and is_distinct(text)


@dataclass(frozen=True, slots=True)
class Person:
    """`groups` are those that the identity provider gave, as plain names. `key` is the name of a linked key."""

    name: str
    via: Via = "name"
    groups: tuple[str, ...] = ()
    key: str | None = None

    @property
    def has_address(self) -> bool:
        return self.via in ("linked key", "sign-in")

    def credentials(self) -> dict[str, object]:
        """How the person was known, as it is kept beside their name. It is empty for a name that was only stated."""
        known = {"via": self.via != "name" and self.via, "provider_groups": list(self.groups), "key": self.key}
        return {field: value for field, value in known.items() if value}

    @classmethod
    def known_by(cls, name: str, credentials: Mapping[str, Any]) -> "Person":
        groups = tuple(credentials.get("provider_groups", ()))
        return cls(name, credentials.get("via", "name"), groups, credentials.get("key"))
