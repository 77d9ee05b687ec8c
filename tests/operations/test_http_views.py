import random

import pytest

from openbox_governance.operations.http import http_views
from openbox_governance.protocol.additions import EventAdditions
from openbox_governance.protocol.events import Ending
from openbox_governance.protocol.factories import RunIdentity, run_ended
from openbox_governance.protocol.urls import plain_host, url_of, without_credentials


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://API.Example.COM./x", "api.example.com"),
        ("https://bücher.example/", "xn--bcher-kva.example"),
        ("https://a\u3002example\u3002/", "a.example"),
        ("http://good.example:pw@bad.example/", "bad.example"),
        ("http://[0:0:0:0:0:0:0:1]:81/", "::1"),
        ("http://[::ffff:127.0.0.1]/", "127.0.0.1"),
        ("http://0x7f.1/", "127.0.0.1"),
        ("http://2130706433/", "127.0.0.1"),
        ("http://1.de/", "1.de"),
    ],
)
def test_a_host_has_one_spelling(url, host):
    assert [view["host"] for view in http_views({"http_url": url})] == [host]


def test_a_view_has_no_credentials_and_no_default_port():
    span = {"http_method": "get", "http_url": "HTTPS://me:pw@A.example:443?api_key=k&q=1#part"}
    url = "https://a.example/?api_key=REDACTED&q=1"
    assert http_views(span) == [{"method": "GET", "url": url, "host": "a.example", "path": "/"}]


@pytest.mark.parametrize("path", ["/public/../admin", "/%61dmin", "//admin", "/x/%2E%2e/./admin", "/../admin"])
def test_a_path_is_judged_as_sent_and_as_resolved(path):
    assert [view["path"] for view in http_views({"http_url": f"http://a.example{path}"})] == [path, "/admin"]


@pytest.mark.parametrize("url", [None, 7, [], "", "/x", "http://[", "http://a:b/", "http://a.example\\@b.example/"])
def test_what_cannot_be_read_is_left_out(url):
    assert http_views({"http_method": "GET", "http_url": url}) == [{"method": "GET"}]
    assert http_views({"http_method": {}, "http_url": url}) == [{}]


def test_no_host_or_target_makes_a_url_read_back_as_another_host():
    chance = random.Random(3)
    pieces = [*"/\\@:#?.%[] \tAü1", "good.example", "://", "::1"]
    for _ in range(3000):
        name, target = ("".join(chance.choices(pieces, k=chance.randint(1, 5))) for _ in range(2))
        host = plain_host(name)
        for view in http_views({"http_url": url_of("http", host, 81, target)}):
            assert view.get("host", host).lower() == host.lower(), (name, target)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("for url 'https://me:p@ss@a.example/x'", "for url 'https://a.example/x'"),
        ("postgresql://me:p/w#d@db/x", "postgresql://db/x"),
        ("url: /v1?key=k1&q=2&X-Amz-Signature=s (x)", "url: /v1?key=REDACTED&q=2&X-Amz-Signature=REDACTED (x)"),
        ("/?to=http://a.example/#access_token=t", "/?to=http://a.example/#access_token=REDACTED"),
        ("http://a.example:81/?mail=me@b.example&monkey=1&max_tokens=5", None),
    ],
)
def test_credentials_leave_free_text(text, clean):
    assert without_credentials(text) == (clean or text)


def test_an_error_message_is_cleaned_before_it_is_cut():
    message = "x" * 3980 + " http://me:hunter2-hunter2@a.example/"
    identity, ending = RunIdentity("flow", "run", "agent", "queue", "flow"), Ending("failed", "ValueError", message)
    assert "hunter2" not in run_ended(identity, ending, 0, EventAdditions()).to_wire()["error"]["message"]
