"""These tests stand outside the quick suite, and run where OpenOPC is installed. Its page in the guide says how."""

import os
import socket

import pytest

# LiteLLM would fetch its price list on import, and Chroma would report its use.
os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "ANONYMIZED_TELEMETRY": "False", "HF_HUB_OFFLINE": "1"}


@pytest.fixture(autouse=True)
def on_this_machine(monkeypatch, tmp_path):
    """OpenOPC keeps its files in the test's folder, and can look up no other host."""
    monkeypatch.setenv("OPC_HOME", str(tmp_path / "opc"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    resolve, wanted = socket.getaddrinfo, []

    def only_loopback(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            wanted.append(host)
            raise socket.gaierror(f"{host} is not on this machine")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield
    assert wanted == []
