"""Signing a person in at an identity provider, by the authorization code flow."""

import base64
import hashlib
import secrets
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx
from joserfc.jwk import KeySet

from ..policy.people import Person
from ..protocol.values import JsonObject
from . import Attempt, ProviderFault, SignInFailed
from .discovery import Metadata
from .fetching import error_code, fetch, fetch_document
from .tokens import person_of, read_keys, verified_claims


@dataclass(frozen=True, slots=True)
class Provider:
    """An identity provider, and our client there. `roles` has a role for each group's plain name."""

    metadata: Metadata
    client_id: str
    secret: str = field(repr=False)
    roles: Mapping[str, str]
    tls: ssl.SSLContext = field(repr=False)

    @property
    def digest(self) -> str:
        """The same for two servers that let the same people in."""
        return hashlib.sha256(repr((self.metadata.issuer, sorted(self.roles.items()))).encode()).hexdigest()

    def role_of(self, groups: Iterable[str]) -> str | None:
        given = {self.roles.get(group) for group in groups}
        return next((role for role in ("approver", "auditor", "viewer") if role in given), None)

    def authorization_url(self, attempt: Attempt) -> str:
        challenge = base64.urlsafe_b64encode(hashlib.sha256(attempt.verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": attempt.redirect_uri,
            "scope": self.metadata.scope,
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
        }
        return str(httpx.URL(self.metadata.authorization_endpoint).copy_merge_params(query))

    async def person_for(self, attempt: Attempt, answer: Mapping[str, str]) -> Person:
        """Who signed in, given the query that the provider sent the browser back with."""
        if answer.get("iss", self.metadata.issuer) != self.metadata.issuer:
            raise SignInFailed("The answer is from another issuer.")
        if "error" in answer or not answer.get("code"):
            raise SignInFailed(f"The provider did not sign you in ({error_code(answer.get('error'))}).")
        status, tokens = await self._redeem(answer["code"], attempt.redirect_uri, attempt.verifier)
        if status != 200 or not isinstance(tokens.get("id_token"), str):
            kind = SignInFailed if tokens.get("error") == "invalid_grant" else ProviderFault
            raise kind(f"The provider gave no ID token ({status}, {error_code(tokens.get('error'))}).")
        claims = verified_claims(tokens["id_token"], await self.keys(), self.metadata, self.client_id, attempt.nonce)
        has_address = "email" in claims and "email_verified" in claims
        more = {} if has_address and "groups" in claims else await self._user_info(tokens, claims["sub"])
        # An address and the word that it is verified must come from one place.
        about_address = more if "email" in more and not has_address else claims
        person = person_of(about_address, claims.get("groups", more.get("groups")))
        if self.role_of(person.groups) is None:
            raise SignInFailed(f"{person.name} is in no group that may use this console. Ask whoever runs it.")
        return person

    async def keys(self) -> KeySet:
        """Fetched for each sign-in, so that a new key works at once and a withdrawn one never does."""
        return read_keys(await fetch_document(self.tls, "key set", self.metadata.jwks_uri))

    async def refuses_client(self, redirect_uri: str) -> bool:
        """Whether the id or secret is wrong. A provider checks those first, so a made-up code is enough to ask."""
        status, reply = await self._redeem(secrets.token_urlsafe(), redirect_uri, secrets.token_urlsafe())
        return reply.get("error") == "invalid_client" or (status == 401 and reply.get("error") != "invalid_grant")

    async def _redeem(self, code: str, redirect_uri: str, verifier: str) -> tuple[int, JsonObject]:
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri}
        form["code_verifier"], auth = verifier, None
        if self.metadata.takes_basic_auth:
            auth = (quote(self.client_id, safe=""), quote(self.secret, safe=""))  # RFC 6749, section 2.3.1
        else:
            form |= {"client_id": self.client_id, "client_secret": self.secret}
        return await fetch(self.tls, "token", "POST", self.metadata.token_endpoint, data=form, auth=auth)

    async def _user_info(self, tokens: JsonObject, subject: str) -> JsonObject:
        """A provider may leave the address and the groups out of the ID token, and give them here."""
        if (url := self.metadata.userinfo_endpoint) is None:
            return {}
        bearer = {"authorization": f"Bearer {tokens.get('access_token')}"}
        claims = await fetch_document(self.tls, "user info", url, headers=bearer)
        if claims.get("sub") != subject:
            raise SignInFailed("The provider's user info is about someone else.")
        return claims
