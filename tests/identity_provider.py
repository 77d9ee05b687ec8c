"""A real OpenID Connect provider on loopback, and signing in through it, over plain HTTP or in a browser.

    with IdentityProvider() as provider:
        provider.add("maria@example.com", ["finance"])
        monkeypatch.setenv("OPENBOX_OIDC_SECRET", provider.secret)
        served = serve_command(policy, flags=provider.flags("finance=approver"))
        with httpx.Client(base_url=served.url) as maria:
            provider.sign_in(maria, "maria@example.com")
            vote(maria, request_id)

The provider is at `localhost`. To a browser that is another site than 127.0.0.1, as a real provider is.
"""

import base64
import hashlib
import json
import os
import re
import secrets
import threading
import warnings
from unittest import mock

import httpx
from joserfc import jwk, jwt
from werkzeug.serving import WSGIRequestHandler, make_server

from openbox_governance.cli.oidc import SECRET, checked_provider

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import flask
    import oidc_provider_mock


class IdentityProvider:
    """oidc-provider-mock, with the checks of the client's secret and of PKCE that it lacks for an unregistered client.

    `changes` has, by path, a function from the JSON that the provider would answer to the JSON that it does.
    """

    client_id, secret = "console", "the client's s3cret: +/%"

    def __init__(self):
        self.changes, self._challenges = {}, {}
        app = oidc_provider_mock.app(require_nonce=True)
        app.before_request(self._check)
        app.after_request(self._change)
        self._server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_Quiet)
        self.url = f"http://localhost:{self._server.server_port}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, verify=False)  # no TLS, so load no roots
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, groups, **claims):
        """A person who signs in as `name`, which is also their verified address unless the claims say otherwise."""
        claims = {"email": name, "email_verified": True, "groups": groups} | claims
        self.http.put(f"/users/{name}", json=claims).raise_for_status()

    def flags(self, *roles):
        """For `serve`, with `secret` in its environment. Each role is GROUP=ROLE."""
        return ["--oidc-issuer", self.url, "--oidc-client-id", self.client_id, *(f"--oidc-role={r}" for r in roles)]

    def options(self, *roles):
        """For `serving(policy, **provider.options(...))`."""
        with mock.patch.dict(os.environ, {SECRET: self.secret}):
            return {"provider": checked_provider(self.url, self.client_id, roles, None)}

    def authorize(self, client, name, then="/"):
        """Go as far as the provider's answer. Returns the path and query that the person is sent back to."""
        started = client.get("/sign-in/start", params={"then": then})
        answer = self.http.post(started.headers["location"], data={"sub": name})
        return httpx.URL(answer.headers["location"]).raw_path.decode()

    def sign_in(self, client, name):
        """`client` is an httpx client for the server, and keeps the session. Returns the callback's response."""
        return client.get(self.authorize(client, name))

    def sign_in_browser(self, page, name):
        """From the console's sign-in page, in Playwright."""
        page.get_by_role("link", name="Sign in with single sign-on").click()
        page.locator("input[name=sub]").fill(name)
        page.get_by_role("button", name="Authorize", exact=True).click()

    def sign_with(self, key, header=None, published=None, **claims):
        """Sign ID tokens with this key, and publish it or `published`. A claim that is None is left out."""

        def signed_again(reply):
            given = json.loads(base64.urlsafe_b64decode(reply["id_token"].split(".")[1] + "=="))
            changed = {name: value for name, value in (given | claims).items() if value is not None}
            head = header or {"alg": "RS256", "kid": key.kid}
            if head["alg"] == "none":
                return reply | {"id_token": "".join(f"{_encoded(json.dumps(p).encode())}." for p in (head, changed))}
            return reply | {"id_token": jwt.encode(head, changed, key, [head["alg"]])}

        self.changes["/oauth2/token"] = signed_again
        self.changes["/jwks"] = lambda _: jwk.KeySet([published or key]).as_dict(private=False)

    def _check(self):
        request = flask.request
        if request.path != "/oauth2/token":
            return None
        sent = request.authorization
        pair = [httpx.QueryParams(f"a={part}")["a"] for part in (sent.username, sent.password)] if sent else None
        if (pair or [request.form.get("client_id"), request.form.get("client_secret")]) != [
            self.client_id,
            self.secret,
        ]:
            return {"error": "invalid_client"}, 401
        challenge = _encoded(hashlib.sha256(request.form["code_verifier"].encode()).digest())
        is_proved = self._challenges.get(request.form["code"]) == ("S256", challenge)
        return None if is_proved and len(request.form["code_verifier"]) >= 43 else ({"error": "invalid_grant"}, 400)

    def _change(self, response):
        asked = flask.request.args
        if code := httpx.URL(response.location or "").params.get("code"):
            self._challenges[code] = (asked.get("code_challenge_method"), asked.get("code_challenge"))
        if (change := self.changes.get(flask.request.path)) and response.status_code == 200:
            response.set_data(json.dumps(change(response.json)))
        if response.mimetype == "text/html":
            # Its pages would load a stylesheet from the internet.
            response.headers["content-security-policy"] = "default-src 'none'"
        return response


def vote(client, request_id, decision="approve", **fields):
    """Send the inbox's form, as the person who is signed in on this client."""
    # The very same form, sent again, would be taken for a double tap.
    form = {"csrf": csrf_of(client), "reason": secrets.token_hex(4), **fields}
    return client.post(f"/approvals/{request_id}/{decision}", data=form)


def csrf_of(client):
    return re.search(r'name="csrf" value="(\w+)"', client.get("/runs").text)[1]


def _encoded(raw):
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass
