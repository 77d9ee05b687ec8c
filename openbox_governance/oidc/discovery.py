"""What an identity provider says about itself, in its discovery document."""

import ssl
from dataclasses import dataclass

import httpx

from ..protocol.urls import is_loopback, web_address
from ..protocol.values import JsonObject
from . import ProviderFault
from .fetching import fetch_document

_WELL_KNOWN = "/.well-known/openid-configuration"
# Signatures by a public key. With any other, whoever knows the client's secret could make a token.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519")


@dataclass(frozen=True, slots=True)
class Metadata:
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None
    algorithms: tuple[str, ...]
    scope: str
    takes_basic_auth: bool


async def discover(tls: ssl.SSLContext, given: str) -> Metadata:
    given = given.strip().removesuffix(_WELL_KNOWN).rstrip("/")
    if not _is_safe(given, may_be_plain=True) or "?" in given:
        # Not quoted, since it may hold a password.
        raise ProviderFault("It must be an https:// address with no password or query. Only loopback may use http://.")
    document = await fetch_document(tls, "discovery document", given + _WELL_KNOWN)
    issuer = document.get("issuer")
    if not isinstance(issuer, str) or issuer.rstrip("/") != given:
        raise ProviderFault(f"The provider at {given} calls itself {issuer!r:.200}. The two must be the same.")
    is_local = is_loopback(httpx.URL(given).host)

    def endpoint(name: str) -> str:
        if not isinstance(url := document.get(name), str) or not _is_safe(url, may_be_plain=is_local):
            raise ProviderFault(f"The provider's discovery document has no https:// address as its {name}.")
        return url

    signs_with = _listed(document, "id_token_signing_alg_values_supported", "RS256")
    if not (algorithms := tuple(name for name in _ALGORITHMS if name in signs_with)):
        raise ProviderFault("The provider does not sign ID tokens with a public key. Turn on RS256 there.")
    if "S256" not in _listed(document, "code_challenge_methods_supported", "S256"):
        raise ProviderFault("The provider does not take PKCE with S256. Turn it on there.")
    # Providers differ in which scope brings the groups, and some refuse one that they do not know.
    for_groups = [scope for scope in ("profile", "groups") if scope in _listed(document, "scopes_supported", "")]
    methods = _listed(document, "token_endpoint_auth_methods_supported", "client_secret_basic")
    return Metadata(
        issuer,
        endpoint("authorization_endpoint"),
        endpoint("token_endpoint"),
        endpoint("jwks_uri"),
        endpoint("userinfo_endpoint") if document.get("userinfo_endpoint") else None,
        algorithms,
        " ".join(["openid", "email", *for_groups]),
        "client_secret_basic" in methods,
    )


def _listed(document: JsonObject, name: str, default: str) -> list[object]:
    return values if isinstance(values := document.get(name), list) and values else [default]


def _is_safe(address: str, *, may_be_plain: bool) -> bool:
    if (url := web_address(address)) is None or url.userinfo or url.fragment:
        return False
    return url.scheme == "https" or (may_be_plain and is_loopback(url.host))
