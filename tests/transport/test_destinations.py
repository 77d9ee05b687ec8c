"""Where requests to an identity provider or an MCP server may go. None leaves this process's own servers."""

import os
import ssl

import httpx
import httpx2
import pytest

from openbox_governance.oidc import ProviderFault
from openbox_governance.oidc.discovery import discover
from openbox_governance.oidc.fetching import fetch
from openbox_governance.runtimes.mcp.remote_http import Endpoint, HttpClient
from tests.web import Web

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@pytest.fixture(autouse=True)
def proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Web() as proxy:
        monkeypatch.setenv("all_proxy", proxy.url)
        yield proxy


def answer_in_process(monkeypatch, library, status, **reply):
    """No request of this library opens a socket. Gives the addresses that were asked."""
    asked = []

    async def answer(_, request):
        asked.append(str(request.url))
        return library.Response(status, **reply)

    monkeypatch.setattr(library.AsyncHTTPTransport, "handle_async_request", answer)
    return asked


async def test_a_provider_on_loopback_is_not_asked_through_a_proxy(web, proxy):
    await fetch(TLS, "token", "POST", f"{web.url}/token")
    assert web.paths == ["/token"] and proxy.untouched


async def test_an_mcp_server_on_loopback_is_not_asked_through_a_proxy(web, proxy):
    async with HttpClient(Endpoint(f"{web.url}/mcp", None), None) as client:
        await (await client.post(web.url)).aclose()
    assert web.paths == ["/mcp"] and proxy.untouched


async def test_a_provider_elsewhere_is_not_asked_without_https(monkeypatch):
    asked = answer_in_process(monkeypatch, httpx, 404)
    with pytest.raises(ProviderFault, match="Only loopback may use http://"):
        await discover(TLS, "http://login.invalid")
    assert not asked


async def test_a_provider_elsewhere_cannot_name_a_plain_endpoint_on_loopback(monkeypatch, web):
    issuer = "https://login.invalid"
    document = dict.fromkeys(("issuer", "authorization_endpoint", "jwks_uri"), issuer) | {"token_endpoint": web.url}
    answer_in_process(monkeypatch, httpx, 200, json=document)
    with pytest.raises(ProviderFault, match="no https:// address as its token_endpoint"):
        await discover(TLS, issuer)


@pytest.mark.parametrize("onward", ["https://other.invalid/", "http://mcp.invalid/", "https://mcp.invalid:8443/"])
async def test_an_mcp_call_follows_no_redirect_to_another_origin(monkeypatch, onward):
    url = "https://mcp.invalid/mcp"
    asked = answer_in_process(monkeypatch, httpx2, 307, headers={"location": onward})
    async with HttpClient(Endpoint(url, None), None) as client:
        reply = await client.post(url, json={})
    assert asked == [url] and "a redirect that is not followed" in reply.text
