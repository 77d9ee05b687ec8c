"""Verifying an ID token, and reading a person from its claims."""

import contextlib

from joserfc import jwk, jws, jwt
from joserfc.errors import ExpiredTokenError, JoseError

from ..policy.people import Person, is_address, is_distinct, plain_name
from ..protocol.values import JsonObject
from . import ProviderFault, SignInFailed
from .discovery import Metadata

# How far the provider's clock may be from ours.
LEEWAY_SECONDS = 60
_UNREADABLE = (JoseError, ValueError, TypeError, LookupError)


def read_keys(document: JsonObject) -> jwk.KeySet:
    """A key of a kind that we cannot read is passed over, as RFC 7517 asks."""
    keys = []
    for each in listed if isinstance(listed := document.get("keys"), list) else ():
        with contextlib.suppress(*_UNREADABLE):
            if each["kty"] != "oct" and each.get("use", "sig") == "sig":
                keys.append(jwk.import_key(each))
    if not keys:
        raise ProviderFault("The provider's key set holds no public key for signatures.")
    return jwk.KeySet(keys)


def verified_claims(token: str, keys: jwk.KeySet, provider: Metadata, client_id: str, nonce: str) -> JsonObject:
    """The checks of OpenID Connect Core, section 3.1.3.7."""
    registry = jws.JWSRegistry(algorithms=provider.algorithms, strict_check_header=False)
    try:
        claims = jwt.decode(token, keys, registry=registry).claims
    except _UNREADABLE:
        raise SignInFailed("The ID token does not have the provider's signature.") from None
    try:
        times = jwt.JWTClaimsRegistry(leeway=LEEWAY_SECONDS, exp={"essential": True}, iat={"essential": True})
        times.validate(claims)
    except JoseError as fault:
        why = "has expired" if isinstance(fault, ExpiredTokenError) else f"is not valid ({fault.description})"
        raise SignInFailed(f"The ID token {why}. If this repeats, check the server's clock.") from None
    # Compared here, because the library also accepts a list that has the value among others.
    checks = {
        "is from another issuer": claims.get("iss") == provider.issuer,
        "is for another audience": claims.get("aud") in (client_id, [client_id]),
        "was issued to another client": claims.get("azp", client_id) == client_id,
        "has the nonce of another sign-in": claims.get("nonce") == nonce,
        "names no subject": bool(claims.get("sub")),
    }
    for problem, holds in checks.items():
        if not holds:
            raise SignInFailed(f"The ID token {problem}.")
    return claims


def person_of(about_address: JsonObject, groups: object) -> Person:
    address = about_address.get("email")
    if not isinstance(address, str) or not is_address(address):
        raise SignInFailed("The provider gave no usable email address for you.")
    # Some providers write it as text.
    if (verified := about_address.get("email_verified")) is not True and verified != "true":
        raise SignInFailed(f"The provider has not verified the address {address}. Verify it there, and sign in again.")
    named = [each for each in (groups if isinstance(groups, list) else [groups]) if isinstance(each, str)]
    return Person(address, "sign-in", tuple(dict.fromkeys(plain_name(each) for each in named if is_distinct(each))))
