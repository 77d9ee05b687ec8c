"""No starter damages what an agent writes, or lets a secret out. A real Agent-RT loop runs, with a scripted model."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from openbox_governance import create_openbox_agentrt
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, text_of, user
from tests.authoring.recording import command

PASSWORD, CARD = "Tr0ub4dor-3x9", "4111 1111 1111 1111"
KIM, LEE = "DE89370400440532013000", "GB29NWBK60161331926819"
SETTINGS = f"""\
import os

DATABASE = "postgresql://shop:{PASSWORD}@db.internal/shop"
password = "s3cond-Passw0rd"
api_key = os.environ["KEY"]
token = lexer.next()
RETRIES = 3
"""
EXAMPLE = Path(__file__).parents[2] / "examples" / "content-builder-agent" / "openbox.yaml"
# A test's agent has only the tools that it needs.
pytestmark = pytest.mark.filterwarnings("ignore:.*names .*tool")


def starter(name):
    assert command("init", "--starter", name).status == 0
    return Path("openbox.yaml")


async def run(policy, tools, *steps, prompt="Help."):
    """Returns the reply, and all that the model was sent."""
    loop = loop_of(steps, tools)
    options = {"on_tool_block": "tell_model", "approval_max_wait_seconds": 1}
    async with await create_openbox_agentrt(policy=policy, **options) as governance:
        result = await governance.govern_loop(loop).run(AGENT, user(prompt))
    record = command("audit", "export").out
    assert "run_ended" in record and not [value for value in (PASSWORD, CARD, KIM) if value in record]
    sent = repr(loop.provider.requests)
    return text_of(result.final_response.message), sent


def last_result(request):
    return text_of(request.messages[-1])


def file_tools(*others):
    def edit(args):
        text = Path(args["path"]).read_text()
        assert args["old_string"] in text
        return Path(args["path"]).write_text(text.replace(args["old_string"], args["new_string"]))

    return Tools(
        *others,
        read_file=lambda args: Path(args["path"]).read_text(),
        write_file=lambda args: Path(args["path"]).write_text(args["content"]),
        edit_file=edit,
    )


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        (SETTINGS, PASSWORD),
        ("image: postgres:16\n# Postgres\nPOSTGRES_PASSWORD: postgres\nRETRIES: 3\n", "PASSWORD: postgres"),
        ('{"password": "a\\"b\\\\Tr0ub4dor", "host": "<IP_ADDRESS>", "RETRIES": 3}\n', "Tr0ub4dor"),
    ],
)
async def test_coding_a_file_that_is_written_back_edited_keeps_its_password(text, secret):
    Path("settings").write_text(text)

    def write_back(request):
        return call("write_file", path="settings", content=last_result(request).replace("RETRIES", "ATTEMPTS"))

    _, sent = await run(starter("coding"), file_tools(), call("read_file", path="settings"), write_back, "Done.")
    assert Path("settings").read_text() == text.replace("RETRIES", "ATTEMPTS")
    assert "<SECRET_1>" in sent and secret not in sent


async def test_coding_an_edit_finds_and_keeps_the_line_with_the_password():
    Path("settings").write_text(SETTINGS)

    def edit(request):
        line = re.search("DATABASE.*", last_result(request))[0]
        return call("edit_file", path="settings", old_string=line, new_string=line.replace("internal", "local"))

    _, sent = await run(starter("coding"), file_tools(), call("read_file", path="settings"), edit, "Done.")
    assert Path("settings").read_text() == SETTINGS.replace("internal", "local")
    assert PASSWORD not in sent


@pytest.mark.parametrize(
    ("attempt", "told"),
    [
        (call("run_command", command="echo password=<SECRET_1> > copy"), "writes or edits a file"),
        (call("run_command", argv=["echo", "<SECRET_1>"]), "writes or edits a file"),
        (call("fetch", url="http://localhost/?q=<SECRET_1>"), "writes or edits a file"),
        (call("write_file", path="<SECRET_1>", content=""), "writes or edits a file"),
        (call("write_file", path="settings", content="password = <SECRET>"), "Copy each placeholder exactly"),
        (call("write_file", path="settings", content="password = <SECRET_9>"), "Copy each placeholder exactly"),
    ],
)
async def test_coding_a_placeholder_that_is_not_restored_is_refused_with_the_way_out(attempt, told):
    Path("settings").write_text(SETTINGS)
    tools = file_tools("run_command", "fetch")
    _, sent = await run(starter("coding"), tools, call("read_file", path="settings"), attempt, "Sorry.")
    assert tools.ran == ["read_file"]
    assert told in sent and PASSWORD not in sent


async def test_messaging_sends_a_message_whole_or_not_at_all_and_the_user_reads_the_values():
    inbox = f"Kim: pay with {CARD}, password={PASSWORD}"
    tools = Tools("send_email", "fetch_page", read_inbox=lambda _: inbox)
    attempts = [
        call("send_email", to=["lee@example.com"], body=body)
        for body in ("Use <CREDIT_CARD_1>", "Use <SECRET_1>", "Sign in with password=Welcome-2030x", "Kim wrote.")
    ]
    fetch = call("fetch_page", url="https://example.com/?q=<SECRET_1>")
    steps = [call("read_inbox"), *attempts, fetch, "Kim sent <CREDIT_CARD_1> and <SECRET_1>."]
    reply, sent = await run(starter("messaging"), tools, *steps, prompt="Tell lee@example.com what Kim wrote.")
    assert tools.calls[1:] == [("send_email", {"to": ["lee@example.com"], "body": "Kim wrote."})]
    assert reply == f"Kim sent {CARD} and {PASSWORD}."
    assert "Try again without it" in sent and CARD not in sent and PASSWORD not in sent


async def test_the_database_starter_looks_up_no_placeholder_and_the_user_reads_the_right_account():
    with closing(sqlite3.connect("shop.db")) as db, db:
        db.execute("CREATE TABLE customers (name, iban, card)")
        db.executemany("INSERT INTO customers VALUES (?, ?, ?)", [("Kim", KIM, CARD), ("Lee", LEE, None)])

    def query(args):
        with closing(sqlite3.connect("shop.db")) as db:
            return str(db.execute(args["sql"]).fetchall())

    tools = Tools(query=query)
    queries = ["SELECT * FROM customers", "SELECT name FROM customers WHERE iban = '<IBAN_CODE_2>'"]
    queries += ["SELECT name FROM customers WHERE card = '<CREDIT_CARD>'"]
    steps = [*(call("query", sql=sql) for sql in queries), "Lee has <IBAN_CODE_2>, and Kim has <CREDIT_CARD>."]
    reply, sent = await run(starter("read-only-database"), tools, *steps)
    assert tools.calls == [("query", {"sql": queries[0]})]
    assert reply == f"Lee has {LEE}, and Kim has <CREDIT_CARD>."
    assert "Select the row by its id" in sent and not [value for value in (KIM, LEE, CARD) if value in sent]


@pytest.mark.parametrize(("name", "tool"), [("basic", "issue_refund"), ("payments", "send_money")])
async def test_a_starter_that_masks_only_the_record_changes_nothing_else(name, tool):
    note = f"Card {CARD}, password={PASSWORD}"
    tools = Tools(tool, get_balance=lambda _: note)

    def pay(request):
        return call(tool, amount=20, note=last_result(request))

    reply, _ = await run(starter(name), tools, call("get_balance"), pay, note)
    assert (tools.calls[1], reply) == ((tool, {"amount": 20, "note": note}), note)


async def test_the_examples_policy_saves_no_post_with_a_mask_in_it():
    tools = Tools("write_post")
    posts = [call("write_post", markdown=text) for text in ("Pay with <CREDIT_CARD>.", f"Pay with {CARD}.", "Pay.")]
    _, sent = await run(EXAMPLE, tools, *posts, "Done.", prompt=f"Write about my card, {CARD}.")
    assert tools.calls == [("write_post", {"markdown": "Pay."})]
    assert "Write it without" in sent
