"""The client's side of OpenID Connect. The modules `provider` and `tokens` need the `oidc` extra."""

from dataclasses import dataclass, field

CALLBACK = "/sign-in/callback"


@dataclass(frozen=True, slots=True)
class Attempt:
    """The values that tie one browser's trip to the provider to its return."""

    redirect_uri: str
    state: str
    nonce: str = field(repr=False)
    verifier: str = field(repr=False)


class SignInFailed(Exception):
    """The person is not let in. The message is for them, and holds no token, code or secret."""


class ProviderFault(SignInFailed):
    """The identity provider could not be reached, or did not answer as OpenID Connect says."""
