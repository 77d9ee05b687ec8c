import contextlib
import os
import re
import resource
import socket
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization
from typer.testing import CliRunner

from openbox_governance import Governance, OpenBoxError
from openbox_governance.cli.app import app
from openbox_governance.errors import Refusal
from openbox_governance.server import connections, tls
from openbox_governance.server.tls import Certificate
from tests.certificates import Authority
from tests.serving import tool_start, until

pytestmark = pytest.mark.only_on("sqlite", "the store plays no part")


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def connect(served):
    return socket.create_connection(("127.0.0.1", served.http.base_url.port), 30)


def shown(served):
    """The certificate that a new connection gets."""
    return ssl.get_server_certificate(("127.0.0.1", served.http.base_url.port), timeout=30)


def test_an_agent_is_judged_over_tls_only_if_it_trusts_the_certificate(serving, authority, monkeypatch):
    served = serving(certificate=Certificate(*authority.issue()))
    with (
        Governance(**served.options, on_api_error="fail_open") as governance,
        pytest.raises(Refusal, match="certificate is not trusted"),
        governance.activity("pay"),
    ):
        pass
    monkeypatch.setenv("SSL_CERT_FILE", authority.file)
    with Governance(**served.options) as governance, governance.activity("pay") as call:
        call.result = "x" * 2_000_000
    [run] = served.get("/api/v1/runs").json()["runs"]
    assert len(served.get(f"/api/v1/runs/{run['run_id']}").text) > 2_000_000


def test_plain_http_is_told_so_and_does_not_pass_for_an_outage(serving, authority):
    served = serving(certificate=Certificate(*authority.issue()))
    mistyped = {**served.options, "api_url": served.url.replace("https", "http")}
    with (
        Governance(**mistyped, on_api_error="fail_open") as governance,
        pytest.raises(Refusal, match="Begin the address with https"),
        governance.activity("pay"),
    ):
        pass
    assert served.get("/api/v1/runs").json()["runs"] == []


def test_the_session_cookie_is_for_tls_alone(serving, authority):
    served = serving(certificate=Certificate(*authority.issue()))
    assert "secure" in served.post("/sign-in", None, data={"key": served.key["auditor"]}).headers["set-cookie"].lower()


def test_a_request_sent_with_the_last_of_the_handshake_is_answered(serving, authority):
    served, incoming, outgoing = serving(certificate=Certificate(*authority.issue())), ssl.MemoryBIO(), ssl.MemoryBIO()
    secure = authority.trust.wrap_bio(incoming, outgoing, server_hostname="localhost")
    with connect(served) as line:

        def finish(step):
            while True:
                with contextlib.suppress(ssl.SSLWantReadError):
                    return step()
                line.sendall(outgoing.read())
                incoming.write(line.recv(2**16) or pytest.fail("The server hung up."))

        finish(secure.do_handshake)
        secure.write(b"GET /health HTTP/1.1\r\nhost: x\r\n\r\n")
        assert finish(secure.read).startswith(b"HTTP/1.1 200")


def test_a_client_that_stops_in_the_handshake_or_after_it_is_dropped(serving, authority, monkeypatch):
    monkeypatch.setattr(connections, "SEND_SECONDS", 0.3)
    served = serving(certificate=Certificate(*authority.issue()))
    with connect(served) as idle, connect(served) as begun, connect(served) as plain:
        begun.sendall(b"\x16\x03\x01\x02\x00")
        with authority.trust.wrap_socket(plain, server_hostname="localhost") as secure:
            assert idle.recv(1) == begun.recv(1) == secure.recv(1) == b""


def test_more_handshakes_than_files_leave_agents_served(serve_command, authority):
    certificate, key = authority.issue()
    served = serve_command(flags=["--tls-cert", certificate, "--tls-key", key])
    resource.prlimit(served.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    with contextlib.ExitStack() as stack:
        for number in range(400):
            line = stack.enter_context(connect(served))
            if number % 10 == 0:
                line.sendall(b"\x16\x03\x01\x02\x00" if number % 20 else b"\x16 not TLS")
        served.http.timeout = 5
        assert served.evaluate(tool_start("x")).json()["verdict"] == "allow"
        served.process.terminate()
        served.process.wait(8)  # an idle client would hold it for ten seconds
    _, listening, at_limit = served.log.read_text().splitlines()
    assert listening == f"Listening on {served.url}" and "https:" in listening and "limit of 96" in at_limit


def test_a_renewed_certificate_is_taken_up_and_a_broken_one_is_not(serving, authority, caplog):
    certificate, key = authority.issue()
    served = serving(certificate=Certificate(certificate, key))
    first = shown(served)
    Path(key).write_text("")
    until(lambda: "old one stays in use" in caplog.text)
    assert shown(served) == first
    authority.issue(not_after=datetime(2999, 1, 1))
    until(lambda: shown(served) == Path(certificate).read_text() != first)
    expiry = re.search(r"^openbox_certificate_expiry_timestamp_seconds (.*)", served.get("/metrics").text, re.M)
    assert datetime.fromtimestamp(float(expiry[1]), UTC).year == 2999


def test_changed_files_are_read_only_once_they_have_lain_still(authority):
    certificate = Certificate(*authority.issue())
    authority.issue(not_after=datetime(2999, 1, 1))
    certificate.renew()
    assert certificate.expires.year != 2999
    certificate.renew()
    assert certificate.expires.year == 2999


def test_a_renewed_certificate_that_is_not_valid_yet_is_taken_up_when_it_is(authority, monkeypatch, caplog):
    certificate, soon = Certificate(*authority.issue()), datetime.now(UTC) + timedelta(hours=1)
    authority.issue(not_before=soon, not_after=datetime(2999, 1, 1))
    for _ in range(4):
        certificate.renew()
    assert certificate.expires.year != 2999
    monkeypatch.setattr(tls, "datetime", SimpleNamespace(now=lambda _: soon))
    certificate.renew()
    assert certificate.expires.year == 2999 and caplog.text.count("is valid only from") == 1


@pytest.mark.parametrize("saved", [lambda pem: pem.replace(b"\n", b"\r\n"), lambda pem: b"\xef\xbb\xbf" + pem.strip()])
def test_files_saved_on_windows_or_joined_into_one_are_read(authority, saved):
    certificate, key = map(Path, authority.issue())
    certificate.write_bytes(saved(key.read_bytes() + certificate.read_bytes()))
    assert Certificate(str(certificate), str(certificate)).expires > datetime.now(UTC)


def locked(key):
    private = serialization.load_pem_private_key(Path(key).read_bytes(), None)
    lock = serialization.BestAvailableEncryption(b"open sesame")
    Path(key).write_bytes(private.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock))
    return key


def test_a_wrong_certificate_or_key_stops_the_server_and_is_named(authority):
    (certificate, key), (_, other) = authority.issue(), authority.issue("other")
    day, now = timedelta(days=1), datetime.now(UTC)
    (old_mac := authority.folder / "cr.pem").write_bytes(Path(certificate).read_bytes().replace(b"\n", b"\r"))
    os.mkfifo("pipe")
    mistakes = [
        ("--tls-key pipe is a pipe", certificate, "pipe"),
        ("needs a file for --tls-key", certificate, None),
        ("needs a file for --tls-cert", None, key),
        ("needs a file for --tls-cert", "", ""),
        ("--tls-cert missing.pem cannot be read: No such file", "missing.pem", key),
        ("--tls-cert ~nobody-here/a.pem cannot be read", "~nobody-here/a.pem", key),
        ("--tls-cert .* holds no certificate", str(old_mac), key),
        ("--tls-key . cannot be read", certificate, "."),
        ("--tls-key takes the path of a file", certificate, Path(key).read_text()),
        ("--tls-cert .* holds no certificate", key, certificate),
        ("--tls-key .* holds no key", certificate, certificate),
        ("--tls-key .* is not the key", certificate, other),
        ("--tls-key .* is locked with a password", *(lambda c, k: (c, locked(k)))(*authority.issue("locked"))),
        ("--tls-cert .* is valid only from", *authority.issue("old", not_before=now - 2 * day, not_after=now - day)),
        ("--tls-cert .* is valid only from", *authority.issue("new", not_before=now + day)),
    ]
    for said, *files in mistakes:
        flags = [f"--tls-{name}={file}" for name, file in zip(("cert", "key"), files, strict=True) if file is not None]
        with pytest.raises(OpenBoxError, match=said) as raised:
            CliRunner().invoke(app, ["serve", *flags], catch_exceptions=False)
        assert "PRIVATE" not in str(raised.value)
