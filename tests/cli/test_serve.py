import socket
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from openbox_governance import OpenBoxError
from openbox_governance.cli.app import app
from openbox_governance.cli.serve import greet
from openbox_governance.cli.serve_address import read_public_url
from tests.serving import tool_start


def test_the_command_serves_on_loopback_and_logs_no_key(serve_command):
    served = serve_command({"default": "block"})
    assert served.evaluate(tool_start("anything")).json()["verdict"] == "block"
    served.process.terminate()
    served.process.wait(30)
    warning, listening = served.log.read_text().splitlines()
    assert "no active key" in warning and listening == f"Listening on {served.url}"


@pytest.mark.parametrize(
    ("address", "has_tls", "public_url", "said"),
    [
        ("::1", False, None, ["Listening on http://[::1]:80"]),
        ("0.0.0.0", True, None, ["Listening on https://0.0.0.0:80"]),
        ("0.0.0.0", False, "http://box.example", ["keys travel unencrypted", "http://0.0.0.0:80"]),
        ("0.0.0.0", False, "https://box.example", ["only the proxy at https://box.example", "http://0.0.0.0:80"]),
    ],
)
def test_an_address_off_loopback_gets_a_warning_unless_it_has_tls(caplog, address, has_tls, public_url, said):
    with caplog.at_level("INFO", "openbox_governance.serve"):
        greet(address, 80, has_tls=has_tls, public_url=public_url)
    assert all(part in line for part, line in zip(said, caplog.messages, strict=True))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(OpenBoxError, match=r"openbox-governance\[server\]"):
        CliRunner().invoke(app, ["serve"], catch_exceptions=False)


def test_a_port_in_use_is_named():
    Path("openbox.yaml").write_text("version: 1")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OpenBoxError, match="another --host or --port"):
        CliRunner().invoke(app, ["serve", "--port", str(taken.getsockname()[1])], catch_exceptions=False)


@pytest.mark.parametrize(
    ("typed", "read"),
    [(" HTTPS://Box.Example:443/ ", "https://box.example"), ("http://[::1]:8787", "http://[::1]:8787")],
)
def test_a_public_address_is_read_as_a_browser_would(typed, read):
    assert read_public_url(typed) == read


@pytest.mark.parametrize(
    "typed",
    ["", "box.example", "https://", "ftp://box", "https://a b", "https://box:99999", "https://box/x", "https://a:pw@b"],
)
def test_a_wrong_public_address_is_named_and_not_quoted(typed):
    with pytest.raises(OpenBoxError, match="--public-url") as raised:
        read_public_url(typed)
    assert "pw" not in str(raised.value)


def test_a_second_address_without_its_flag_is_refused_and_not_quoted():
    with pytest.raises(OpenBoxError, match="Repeat the flag") as raised:
        CliRunner().invoke(app, ["serve", "--notify", "json://a:pw@one", "json://a:pw@two"], catch_exceptions=False)
    assert "pw" not in str(raised.value)
