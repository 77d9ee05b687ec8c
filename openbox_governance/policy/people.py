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


def may_be_the_same(one: str, other: str) -> bool:
    """For two plain names. "maria" may be maria@example.com, and so may "Maria Rossi <maria@example.com>"."""
    for name, address in ((one, other), (other, one)):
        if is_address(address) and (name == address.partition("@")[0] or address in _ADDRESS.findall(name)):
            return True
    return one == other


@dataclass(frozen=True, slots=True)
class Person:
    """`groups` are those that the identity provider gave, as plain names. `key` is the name of a linked key.

    `aliases` are the other plain names that `keys create --person` ties to them: for an address, the names of its keys,
    and for a key's name, its address. They can exclude a person, and never qualify one.
    """

    name: str
    via: Via = "name"
    groups: tuple[str, ...] = ()
    key: str | None = None
    aliases: tuple[str, ...] = ()

    @property
    def has_address(self) -> bool:
        return self.via in ("linked key", "sign-in")

    @property
    def is_only_a_name(self) -> bool:
        """Whether there is no telling which address is theirs. Whoever states an address is taken at their word."""
        return self.via == "key" or (self.via == "name" and not is_address(plain_name(self.name)))

    def may_be(self, name: str) -> bool:
        """Whether this plain name could mean them."""
        return any(may_be_the_same(name, own) for own in (plain_name(self.name), *self.aliases))

    def is_same_as(self, other: "Person") -> bool:
        """Two people may each have a key named "laptop", so only an alias that is an address says who someone is."""
        mine, theirs = ({plain_name(each.name), *filter(is_address, each.aliases)} for each in (self, other))
        return not mine.isdisjoint(theirs)

    def credentials(self) -> dict[str, object]:
        """How the person was known, as it is kept beside their name. It is empty for a name that was only stated."""
        known = {"via": self.via != "name" and self.via, "provider_groups": list(self.groups), "key": self.key}
        return {field: value for field, value in (known | {"aliases": list(self.aliases)}).items() if value}

    @classmethod
    def known_by(cls, name: str, credentials: Mapping[str, Any]) -> "Person":
        groups, aliases = (tuple(credentials.get(field, ())) for field in ("provider_groups", "aliases"))
        return cls(name, credentials.get("via", "name"), groups, credentials.get("key"), aliases)
