"""Who a request is from: the holder of a key, or a person whom the identity provider signed in."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..engine.keys import linked_keys
from ..policy.people import Person, is_address, plain_name
from ..store import Transaction, sessions, sign_ins
from ..store.keys import Key

if TYPE_CHECKING:
    from ..oidc.provider import Provider


@dataclass(frozen=True, slots=True)
class User:
    person: Person
    role: str

    @property
    def name(self) -> str:
        """What the record calls them."""
        return self.person.name


def user_of_key(key: Key, provider: "Provider | None") -> User:
    """With single sign-on, a key's name is marked, so that it can never pass for someone's address."""
    if provider is None:
        return User(Person(key.name, "key", aliases=(plain_name(key.person),) if key.person else ()), key.role)
    if key.person is None:
        return User(Person(f"key:{key.name}", "unlinked key"), key.role)
    return User(Person(key.person, "linked key", key=key.name), key.role)


def with_key_names(tx: Transaction, person: Person) -> Person:
    """Before single sign-on a person was their key's name, and an application may still call them that."""
    if not person.has_address:
        return person
    names = {plain_name(key.name) for key in linked_keys(tx, person.name)}
    return replace(person, aliases=tuple(sorted(name for name in names if not is_address(name))))


def user_of_session(tx: Transaction, secret: str, provider: "Provider | None") -> User | None:
    """A person's role is worked out each time, so that a change to the flags also holds for open sessions."""
    if (key := sessions.key_of(tx, secret)) is not None:
        return user_of_key(key, provider)
    if provider is None or (found := sign_ins.find(tx, secret)) is None or found.issuer != provider.metadata.issuer:
        return None
    role = provider.role_of(found.groups)
    return User(Person(found.address, "sign-in", found.groups), role) if role else None
