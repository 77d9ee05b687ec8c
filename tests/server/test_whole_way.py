"""One payment through all that an operator turns on, with real processes, over TLS."""

import contextlib
import json
import socket
from pathlib import Path

import httpx
import pytest

from tests.approvals.test_processes import Processes, ran
from tests.authoring.recording import command
from tests.certificates import Authority
from tests.identity_provider import IdentityProvider, vote
from tests.receivers import SECRET, receiving, receiving_mail
from tests.serving import until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

POLICY = {
    "groups": {"finance": []},
    "rules": [
        {"id": "two", "tool": "pay", "verdict": "require_approval", "approvers": {"from": "finance", "count": 2}}
    ],
    "redact": [{"find": ["email"], "in": ["record"]}],
}
PEOPLE = ["maria@example.com", "omar@example.com"]


class Feed:
    def __init__(self):
        self.rows, self._cursor = [], None

    def catch_up(self, served, key):
        while True:
            page = served.get("/api/v1/records", key, params={"after": self._cursor, "limit": 3}).json()
            self.rows, self._cursor = self.rows + page["records"], page["cursor"]
            if not page["records"]:
                return


def test_a_paused_payment_outlives_a_kill_is_approved_by_two_people_and_runs_once(serve_command, tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:
        provider, mailbox, receiver = map(stack.enter_context, (IdentityProvider(), receiving_mail(), receiving()))
        certificate, key = (authority := Authority(tmp_path)).issue()
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        url = f"https://127.0.0.1:{port}"
        flags = ["--tls-cert", certificate, "--tls-key", key, "--public-url", url, "--log-format", "json"]
        flags += ["--rate-limit", "200/s", "--notify", mailbox.url, "--webhook", receiver.url]
        flags += provider.flags("finance=approver")
        monkeypatch.setenv("OPENBOX_OIDC_SECRET", provider.secret)
        monkeypatch.setenv("OPENBOX_WEBHOOK_SECRET", SECRET)
        monkeypatch.setenv("SSL_CERT_FILE", authority.file)

        mailbox.is_open = False
        first = serve_command(POLICY, port=port, flags=flags)
        agents, feed, auditor = Processes("never-made/governance.db"), Feed(), first.key["auditor"]
        agents.options = first.options | {"on_approval": "pause", "checkpoints": "server"}
        paused = agents.agent()()
        [request] = paused.approval_ids
        feed.catch_up(first, auditor)
        until(lambda: 'kind="notify",outcome="retried"} 0' not in first.get("/metrics").text)
        first.process.kill()
        first.process.wait()
        assert mailbox.refused and not mailbox.mail

        mailbox.is_open = True
        second = serve_command(POLICY, port=port, flags=flags)
        [mail] = until(lambda: mailbox.mail[:1])
        assert request in mail["subject"] and f"{url}/requests/{request}" in mail.get_body().get_content()

        for person in PEOPLE:
            assert second.get("/api/v1/approvals").json() and not ran()
            provider.add(person, ["finance"])
            with httpx.Client(base_url=url, verify=authority.trust, trust_env=False) as browser:
                provider.sign_in(browser, person)
                assert vote(browser, request).status_code == 303
            feed.catch_up(second, auditor)

        assert agents.agent(resume=paused)().final_response
        assert "CannotResume" in agents.agent(resume=paused)()
        assert ran() == [["pay", {"amount": 50}]]
        until(lambda: len(set(receiver.ids())) == 3)
        told = {message["type"]: message["data"].get("by") for message in receiver.verified()}
        assert list(told) == ["approval.requested", "approval.voted", "approval.decided"]
        assert told["approval.voted"] == PEOPLE[0] and PEOPLE[1] in told["approval.decided"]

        feed.catch_up(second, auditor)
        with second.store.read() as tx:
            stored = [row[0] for row in tx.execute("SELECT id FROM records ORDER BY id").fetchall()]
        assert sorted(row["id"] for row in feed.rows) == stored
        Path("feed.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in feed.rows))
        assert command("audit", "verify", "--file", "feed.jsonl").status == 0

        seen = first.log.read_text() + second.log.read_text()
        assert all(json.loads(line)["level"] != "error" for line in seen.splitlines())
        seen += second.get("/metrics").text
        assert not any(secret in seen for secret in ("obx_", "s3cret", SECRET, "token-in-the-path", "ann@example.com"))
