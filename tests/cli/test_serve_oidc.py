"""`serve` checks its flags for single sign-on before it listens."""

import socket
import sys
from pathlib import Path

import httpx
import pytest

from openbox_governance.cli.oidc import SECRET, checked_provider
from tests.authoring.recording import command
from tests.identity_provider import IdentityProvider

DISCOVERY = "/.well-known/openid-configuration"


@pytest.fixture(scope="module")
def running():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture
def provider(running, monkeypatch):
    monkeypatch.setenv(SECRET, running.secret)
    yield running
    running.changes.clear()


def refusal(*flags):
    """There is no policy file, so a `serve` that got past the flags would stop at that."""
    done = command("serve", *flags)
    assert done.status == 2 and "s3cret" not in done.err and "openbox.yaml" not in done.err
    return done.err


def test_a_wrong_flag_stops_serve_with_its_name(provider):
    good = provider.flags("staff=approver")
    assert "needs --oidc-role." in refusal(*good[:4])
    assert "needs --oidc-issuer and --oidc-client-id." in refusal(good[-1])
    assert "refuses this --oidc-client-id" in refusal(*good, "--oidc-client-id", "other")
    for role in ("staff", "=approver", "all=agent", "Staff=auditor", "\u200bstaff=approver"):
        assert refusal(*good, "--oidc-role", role).startswith("--oidc-role"), role
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for issuer, why in [
            (f"http://127.0.0.1:{closed.getsockname()[1]}", "could not be fetched"),
            (provider.url.replace("http:", "https:"), "could not be fetched"),
            (f"{provider.url}/tenant", "answers 404"),
            ("http://login.invalid", "https://"),
            (provider.url.replace("//", "//me:s3cret@"), "no password"),
            ("localhost", "https://"),
            ("http://localhost:99999", "https://"),
            ("https://[", "https://"),
        ]:
            said = refusal(*good, "--oidc-issuer", issuer)
            assert said.startswith("--oidc-issuer") and why in said, issuer


@pytest.mark.parametrize("secret", ["", " ", "a wrong s3cret", "two\ns3cret lines"])
def test_a_missing_or_wrong_secret_stops_serve_and_is_not_shown(provider, monkeypatch, secret):
    monkeypatch.setenv(SECRET, secret)
    assert SECRET in refusal(*provider.flags("staff=approver"))


@pytest.mark.parametrize(
    ("path", "change", "why"),
    [
        (DISCOVERY, {"issuer": "https://other.invalid"}, "calls itself"),
        (DISCOVERY, {"token_endpoint": "http://other.invalid/token"}, "token_endpoint"),
        (DISCOVERY, {"authorization_endpoint": "javascript:alert(1)"}, "authorization_endpoint"),
        (DISCOVERY, {"id_token_signing_alg_values_supported": ["none", "HS256"]}, "public key"),
        (DISCOVERY, {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        (DISCOVERY, {"padding": "x" * 2**20}, "bytes"),
        ("/jwks", {"keys": [{"kty": "oct", "k": "YQ"}, {"kty": "RSA"}, 7]}, "no public key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_provider_that_cannot_be_trusted_stops_serve(provider, path, change, why):
    provider.changes[path] = lambda document: document | change
    said = refusal(*provider.flags("staff=approver"))
    assert said.startswith("--oidc-issuer") and why in said


def test_a_missing_extra_gives_the_install_command(provider, monkeypatch):
    monkeypatch.setitem(sys.modules, "joserfc", None)
    assert "openbox-governance[oidc]" in refusal(*provider.flags("staff=approver"))


def test_flags_as_people_paste_them_and_a_secret_in_the_form_are_taken(provider, monkeypatch):
    monkeypatch.setenv(SECRET, f"{provider.secret}\r\n")
    more = {"token_endpoint_auth_methods_supported": ["client_secret_post"], "scopes_supported": ["groups"]}
    provider.changes[DISCOVERY] = lambda document: document | more
    for issuer in (f" {provider.url}/", provider.url + DISCOVERY):
        found = checked_provider(issuer, " console", ["Staff = Approver"], None)
        assert (found.metadata.issuer, found.metadata.scope) == (provider.url, "openid email groups")
        assert found.role_of(["staff"]) == "approver" and "s3cret" not in repr(found)


@pytest.mark.only_on("sqlite", "it is about the command")
def test_the_command_signs_people_in_and_keeps_no_secret(provider, serve_command, store_address):
    provider.add("maria@example.com", ["staff"])
    served = serve_command(flags=provider.flags("staff=approver"))
    with httpx.Client(base_url=served.url, trust_env=False) as maria:
        provider.sign_in(maria, "maria@example.com")
        assert "maria@example.com (approver)" in maria.get("/runs").text
        secrets = [provider.secret, maria.cookies["openbox_session"]]
    kept = b"".join(file.read_bytes() for file in (served.log, *Path(store_address).parent.glob("*.db*")))
    assert b"maria@example.com" in kept and not any(secret.encode() in kept for secret in secrets)
