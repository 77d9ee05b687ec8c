import sys

import pytest

from openbox_governance.cli.serve_notices import read_destinations
from tests.authoring.recording import command

LOCAL = "http://127.0.0.1/hunter2"


def refusal(*flags):
    """With no policy file, a server that took these flags would not start either."""
    outcome = command("serve", "--policy", "missing.yaml", *flags)
    assert outcome.status == 2
    assert "hunter2" not in outcome.out + outcome.err
    return outcome.err.splitlines()[-1]  # a library may have warned as it was imported


@pytest.mark.parametrize(
    "url",
    [
        "",
        "hunter2",
        "http://hooks.test/hunter2",
        "https://a:hunter2/",
        "https://a:99999/hunter2",
        "https://a b/hunter2",
    ],
)
def test_a_wrong_webhook_stops_the_server_and_is_not_quoted(url):
    assert refusal("--webhook", LOCAL, "--webhook", url).startswith("--webhook number 2 cannot be used")


@pytest.mark.parametrize(
    "url",
    [
        "",
        "hunter2",
        "nothing://hunter2",
        "slack://hunter2",
        "https://hooks.test/hunter2",
        "json://127.0.0.1/a,json://127.0.0.1/hunter2",
        "mailto://me:hunter2@127.0.0.1?from=a@example.test&to=nobody@",
        "mailto://me:hunter2@127.0.0.1?from=a@example.test&to=b@example.test,c.example.test",
        "mailto://me:hunter2@127.0.0.1?from=a@example.test&to=b@example.test&cc=hunter2",
        "mailto://me:hunter2@127.0.0.1?from=a@example.test&to=b@example.test;c@example.test",
        "mailto://me:hunter2@127.0.0.1?from=a@example.test&to=b@example.test&to=c@example.test",
    ],
)
def test_a_wrong_apprise_address_stops_the_server_and_is_not_quoted(url, caplog):
    assert refusal("--notify", url).startswith("--notify cannot be used")
    assert not [record for record in caplog.records if record.name != "py.warnings"]


@pytest.mark.parametrize(("secret", "fault"), [("", "not set"), ("whsec_hunter2", "malformed")])
def test_a_webhook_needs_a_good_secret(monkeypatch, secret, fault):
    monkeypatch.setenv("OPENBOX_WEBHOOK_SECRET", secret)
    assert refusal("--webhook", LOCAL).startswith(f"--webhook needs OPENBOX_WEBHOOK_SECRET, which is {fault}")


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    said = refusal("--notify", "json://127.0.0.1/hunter2")
    assert said.startswith("--notify")
    assert "openbox-governance[notify]" in said


def test_addresses_can_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("OPENBOX_NOTIFY_URLS", "json://127.0.0.1/a\r\n hunter2\n")
    assert refusal().startswith("OPENBOX_NOTIFY_URLS number 2")


def test_a_flag_adds_to_the_addresses_in_the_environment(monkeypatch):
    monkeypatch.setenv("OPENBOX_NOTIFY_URLS", "json://127.0.0.1/a")
    monkeypatch.setenv("OPENBOX_WEBHOOK_URLS", LOCAL)
    assert len(read_destinations([f"{LOCAL}/b"], ["json://127.0.0.1/b"])) == 4


@pytest.mark.parametrize("to", ["b@example.test,c%2Bd@example.test,", "Bo%20Li%20<b@example.test>,C+d@Example.test"])
def test_several_recipients_are_taken(to):
    [mail] = read_destinations([], [f"mailto://127.0.0.1?from=a@example.test&to={to}"])
    assert len(mail._service.targets) == 2


def test_authorities_that_cannot_be_read_are_named(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    assert "SSL_CERT_FILE" in refusal("--webhook", LOCAL)
