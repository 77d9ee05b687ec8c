import socket
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from openbox_governance import OpenBoxError
from openbox_governance.cli.app import app
from openbox_governance.cli.serve import greeting
from tests.serving import tool_start


def test_the_command_serves_on_loopback_and_logs_no_key(serve_command):
    served = serve_command({"default": "block"})
    assert served.evaluate(tool_start("anything")).json()["verdict"] == "block"
    served.process.terminate()
    served.process.wait(30)
    warning, listening = served.log.read_text().splitlines()
    assert "no active key" in warning and listening == f"Listening on {served.url}"


def test_an_address_off_loopback_gets_a_warning():
    assert greeting("::1", 80, has_keys=True) == ["Listening on http://[::1]:80"]
    assert "TLS" in greeting("0.0.0.0", 80, has_keys=True)[0]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(OpenBoxError, match=r"openbox-governance\[server\]"):
        CliRunner().invoke(app, ["serve"], catch_exceptions=False)


def test_a_port_in_use_is_named():
    Path("openbox.yaml").write_text("version: 1")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OpenBoxError, match="another --host or --port"):
        CliRunner().invoke(app, ["serve", "--port", str(taken.getsockname()[1])], catch_exceptions=False)
