import json
import random
import re
import ssl
import subprocess

import pytest
import trustme
from markdown_it import MarkdownIt

from openbox_governance import Governance
from openbox_governance.engine import freezing
from openbox_governance.errors import Refusal
from openbox_governance.notices import AppriseDestination, WebhookDestination
from openbox_governance.notices.messages import Message
from openbox_governance.notices.wording import inert, notice_of
from tests.receivers import KEY, receiving
from tests.serving import tool_start, until

CONSOLE = "https://openbox.example.test"
TRICKS = [
    "<!channel> <@U123> @everyone @here <at>maria</at> #general ~town-square",
    "<https://evil.test|click> [click](https://evil.test) ![](//evil.test/a.png) <a href='//evil.test'>x</a>",
    "https://evil.test www.evil.test evil.test/pay 10.1.2.3 mailto:a@evil.test tel:555 \\\\evil\\share",
    "evil\u3002test evil\uff0etest \uff20everyone \uff1c!here\uff1e evil.\u200btest &lt;!here&gt; &#64;here",
    "x\r\nBcc: spy@evil.test\r\n\r\n.\r\nRule: none\u2028 \\n \\x3c!here\\x3e :rocket: ``` =?utf-8?q?=0A?=",
]
# What a chat or mail client could make into a mention, a link or an emoji.
LIVE = re.compile(r"[<>@\[\]`]|//|\\\\|\w\.[^\W\d]|\d\.\d+\.\d|[a-z]:[^\s)]|:[a-z]+:|[#~&]\w|\U0001f680")
REQUEST = {"approval_id": "0a1b", "run_id": "run", "tool": "pay", "input": dict(zip(TRICKS, TRICKS, strict=True))}


def send(url):
    assert AppriseDestination(url).send(Message("msg_1", "approval.requested", 0, REQUEST), CONSOLE) is None


def test_no_mix_of_an_agents_words_mentions_links_or_starts_a_line():
    draw, pieces = random.Random(1), [*" ".join(TRICKS).split(" "), *"<>@[]().:/\\#&~ a1\n\ud800"]
    for _ in range(3000):
        text = "".join(draw.choices(pieces, k=draw.randint(1, 9)))
        shown = inert(draw.choice([text, [text], {text: text}]))
        assert not LIVE.search(shown), ascii(text)
        assert shown.isprintable()


def test_an_ip_address_and_a_full_width_sign_are_defanged():
    assert inert("10.1.2.3") == "10(.)1(.)2(.)3"
    assert inert("\uff20everyone evil\uff0etest") == "(at)everyone evil(.)test"


@pytest.mark.parametrize(
    ("kind", "data", "line"),
    [
        ("approval.requested", {"approval_id": "1", "input": "@here"}, "Input: (at)here"),
        ("freeze.added", {"freeze_id": "1", "agent": None, "tool": None, "context": ["@here"]}, "Context: (at)here"),
    ],
)
def test_a_bare_input_and_a_freezes_context_are_defanged(kind, data, line):
    assert notice_of(Message("msg_1", kind, 0, data), None).lines == [line]


@pytest.mark.parametrize("text", ["Pay 12.50 by 09:30. Thanks: Zoë & 李", "send_email", "/srv/reports"])
def test_ordinary_text_is_shown_as_it_is(text):
    assert inert(text) == text


@pytest.mark.only_on("sqlite", "the store plays no part")
def test_mail_has_the_masked_request_our_link_and_none_of_the_agents_headers(serving, mailbox):
    policy = {
        "rules": [{"id": "ask", "tool": "*", "verdict": "require_approval", "reason": "It costs money."}],
        "redact": [{"find": ["email"], "in": ["tool_args"]}],
    }
    served = serving(policy, destinations=[AppriseDestination(mailbox.url)], public_url=CONSOLE)
    args = {"to": "hidden@example.com", "amount": 12.5, **dict(enumerate(TRICKS * 2))}
    approval_id = served.evaluate(tool_start("pay @here evil.test", args)).json()["approval_id"]
    freeze, _ = freezing.add(served.store, None, None, {}, "Leaked hidden@example.com", "maria")
    freezing.take_hold(served.store, freeze)
    until(lambda: len(mailbox.mail) == 3)

    mail, frozen, cancelled = mailbox.mail
    link, *lines = mail.get_content().splitlines()
    assert (mail["subject"], link) == (
        f"Approval needed for request {approval_id}",
        f"{CONSOLE}/requests/{approval_id}",
    )
    assert (mail.get_content_type(), mail["bcc"]) == ("text/plain", None)
    assert mailbox.recipients == {"approvers@example.test"}
    assert lines[:4] == ["Agent: agent", "Tool: pay (at)here evil(.)test", "Rule: ask", "Reason: It costs money."]
    assert {"Argument amount: 12.5", "Arguments not shown: 4"} <= set(lines)
    assert all(line.startswith("Argument") and not LIVE.search(line) for line in lines[5:])
    assert "Covers: every agent" in frozen.get_content()
    assert cancelled["subject"] == f"Request {approval_id}: cancelled"
    assert not any("hidden" in each.get_content() for each in mailbox.mail)


@pytest.mark.parametrize("options", ["", "?blocks=yes", "?format=markdown&emojis=yes"])
def test_slack_gets_no_mention_and_no_link_but_ours(receiver, monkeypatch, options):
    receiver.usual = 200
    destination = AppriseDestination(f"slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ{options}")
    monkeypatch.setattr(destination._service, "webhook_url", receiver.url)
    assert destination.send(Message("msg_1", "approval.requested", 0, REQUEST), CONSOLE) is None
    (attachment,) = receiver.bodies()[0]["attachments"]
    text = attachment.get("text") or attachment["blocks"][1]["text"]["text"]
    link, *lines = text.splitlines()
    assert f"{CONSOLE}/requests/0a1b" in link
    assert "everyone" in text
    assert not LIVE.search("\n".join(lines).replace("&amp;", "&").replace("\\", ""))


def test_teams_gets_no_mention_and_no_link_but_ours(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    with receiving(tls) as teams:
        teams.usual = 202
        send(f"workflow://127.0.0.1:{teams.port}/flow/signature")
    card = teams.bodies()[0]["attachments"][0]["content"]
    page = MarkdownIt().render(card["body"][-1]["text"])
    assert "entities" not in card["msteams"]
    assert re.findall(r"<(?!/|p>)[^>]*>", page) == [f'<a href="{CONSOLE}/requests/0a1b">']
    assert "(at)everyone" in page


def test_a_notice_follows_no_redirect(receiver):
    receiver.usual = 307
    destination = AppriseDestination(f"json://127.0.0.1:{receiver.port}/hook")
    assert destination.send(Message("msg_1", "approval.requested", 0, REQUEST), None) is not None
    assert len(receiver.got) == 1
    assert "console" not in json.dumps(receiver.bodies())


def test_a_link_holds_no_words_of_an_agent():
    data = REQUEST | {"run_id": "x) @here", "decision": "approved"}
    assert notice_of(Message("msg_1", "approval.decided", 0, data), CONSOLE).link == f"{CONSOLE}/requests/0a1b"


@pytest.mark.only_on("sqlite", "the store plays no part")
def test_a_request_to_run_a_program_names_the_program(serving, receiver):
    policy = {"rules": [{"id": "ask", "event": "process", "verdict": "require_approval"}]}
    policy["redact"] = [{"find": ["email"], "in": ["record"]}]
    served = serving(policy, destinations=[WebhookDestination(receiver.url, KEY)])
    with (
        Governance(**served.options, on_approval="refuse") as governance,
        pytest.raises(Refusal),
        governance.activity("tidy"),
    ):
        subprocess.run(["/home/ann@example.com/tidy", "now"])
    asked = until(receiver.verified)[0]["data"]
    assert asked["input"] == {"program": "/home/<EMAIL_ADDRESS>/tidy", "args": ["now"]}
