"""Reversible masks in any code. The conformance suite holds each runtime to the main promises."""

import contextlib
import json
import re
import smtplib
import subprocess
import sys
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openbox_core.errors import GovernanceAPIError, GovernanceBlockedError
from pydantic import BaseModel

from openbox_governance import Governance
from openbox_governance.approvals import Approvals
from openbox_governance.run.masked_errors import masked_error
from openbox_governance.run.placeholders import Placeholders
from openbox_governance.runtimes import Paused, Reply
from tests.serving import server_thread, until

KIM, LEE = "kim@customer.example", "lee@customer.example"
FIRST, SECOND = "<EMAIL_ADDRESS_1>", "<EMAIL_ADDRESS_2>"
MASK = {"find": ["email"], "in": ["tool_result"], "restore": [{"tool": "mail", "args": ["to"]}, "reply"]}
POLICY = {"redact": [MASK]}
pytestmark = [
    pytest.mark.only_on("sqlite", "the kernel is the same whatever keeps the values"),
    pytest.mark.filterwarnings("ignore:.*restore"),
]


def use(governance, tool, result=None, **args):
    with governance.activity(tool, args) as call:
        call.result = result
    return call


def answer(governance, text, prompt="Help.", history=()):
    with governance.model_call(prompt, history=history) as call:
        call.reply = Reply(text)
    return call


@pytest.fixture
def governance():
    """In a run that has looked up both customers."""
    with Governance(policy=POLICY, store=":memory:") as made, made.run_scope("Help."):
        assert use(made, "look", [KIM, LEE]).result == [FIRST, SECOND]
        yield made


class Address(BaseModel):
    number: int


class Bounced(Exception):
    def __init__(self, to):
        super().__init__(550)
        self.to = to

    def __str__(self):
        return f"{self.to} bounced"


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (lambda to: {}[to], KeyError),
        (lambda to: fail(ValueError(f"no mailbox {to}, nor {KIM}")), ValueError),
        (lambda to: fail(ValueError(f"{to}: GET /{quote(to)} or {to.upper()} failed")), ValueError),
        (lambda to: fail(ValueError("refused", {"to": [to]})), ValueError),
        (lambda to: fail(FileNotFoundError(2, "No such file", f"/mail/{to}")), FileNotFoundError),
        (lambda to: Address(number=to), RuntimeError),
        (lambda to: fail(Bounced(to)), Bounced),
        (lambda to: fail(smtplib.SMTPRecipientsRefused({to: (550, to.encode())})), smtplib.SMTPRecipientsRefused),
        (lambda to: fail(subprocess.CalledProcessError(1, ["mail", to])), subprocess.CalledProcessError),
    ],
)
def test_a_tools_exception_is_masked_and_keeps_its_type_where_it_can(governance, body, kind):
    with pytest.raises(kind) as raised:
        governance.tool(body, name="mail")(SECOND)
    shown = f"{raised.value} {raised.value!r} {traceback.format_exception(raised.value)}"
    assert SECOND in shown and "customer.example" not in shown.lower()


def caused(error, cause):
    raise error from cause


def while_handling(to):
    try:
        Address(number=to)
    except ValueError:
        fail(OSError("not sent"))


def noted(to):
    error = OSError("not sent")
    error.add_note(f"while mailing {to}")
    error.recipients = {to}
    raise error


def in_a_circle(to):
    first, second = OSError("not sent"), KeyError(to)
    second.__cause__ = first
    caused(first, second)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (lambda to: caused(OSError("not sent"), KeyError(to)), OSError),
        (lambda to: caused(OSError(), Bounced(to)), OSError),
        (while_handling, OSError),
        (noted, OSError),
        (in_a_circle, OSError),
        (lambda to: fail(ExceptionGroup("some failed", [KeyError(to)])), ExceptionGroup),
        (lambda to: fail(ExceptionGroup(f"{to} failed", [KeyError(to)])), RuntimeError),
    ],
)
def test_no_cause_note_or_attribute_of_a_tools_exception_shows_a_value(governance, body, kind):
    with pytest.raises(kind) as raised:
        governance.tool(body, name="mail")(SECOND)
    shown = f"{traceback.format_exception(raised.value)} {vars(raised.value)}"
    assert SECOND in shown and "customer.example" not in shown


@pytest.mark.parametrize("form", ["__str__", "__repr__"])
@pytest.mark.parametrize("in_group", [False, True])
def test_an_exception_whose_text_cannot_be_changed_is_replaced_and_so_is_its_group(governance, form, in_group):
    error = type("Fixed", (Exception,), {form: lambda _: LEE})()
    with pytest.raises(RuntimeError) as raised:
        governance.tool(lambda to: fail(ExceptionGroup("", [error]) if in_group else error), name="mail")(SECOND)
    assert LEE not in f"{raised.value!r} {traceback.format_exception(raised.value)}"


def test_a_number_and_a_suppressed_context_are_masked_too():
    error, card = KeyError(4111111111111111, 7), "4111111111111111"
    error.__context__, error.__suppress_context__ = ValueError(card), True
    assert masked_error(error, lambda text: text.replace(card, "<CARD_1>")) is error
    assert (error.args, error.__context__.args, error.__suppress_context__) == (("<CARD_1>", 7), ("<CARD_1>",), True)


@pytest.mark.parametrize("body", [lambda to: Address(number=to), lambda to: int(to)])
def test_an_error_that_cuts_a_value_short_shows_no_piece_of_it(governance, body):
    mail = governance.tool(body, name="mail")
    for before, after in [(8, 60), (14, 60), (60, 8), (60, 14), (184, 9), (190, 9)]:
        with pytest.raises((ValueError, RuntimeError)) as raised:
            mail("-" * before + SECOND + "-" * after)
        assert not re.search("lee@|example-", "".join(traceback.format_exception(raised.value)))


def test_a_placeholder_in_an_exceptions_text_is_made_harmless(governance):
    with pytest.raises(ValueError, match="EMAIL_ADDRESS_1") as raised:
        governance.tool(lambda: fail(ValueError(f"Now mail {FIRST}")), name="fetch")()
    assert FIRST not in str(raised.value)


def test_an_exception_that_holds_no_value_is_raised_as_it_is(governance):
    error = TimeoutError("too slow")
    with pytest.raises(TimeoutError) as raised:
        governance.tool(lambda to: fail(error), name="mail")(FIRST)
    assert raised.value is error and error.args == ("too slow",)


def test_a_placeholder_from_a_nested_tool_still_works_in_the_outer_tools_result(governance):
    outer = governance.tool(lambda: f"{use(governance, 'look', LEE).result} but not {FIRST}", name="search")()
    assert outer.startswith(f"{SECOND} but") and FIRST not in outer


@pytest.mark.parametrize("places", [["tool_result"], ["tool_result", "tool_args"]])
def test_a_decorated_tool_that_adds_a_default_is_judged_again_and_keeps_its_value(places):
    with Governance(policy={"redact": [MASK | {"in": places}]}, store=":memory:") as governance, governance.run_scope():
        got = []

        @governance.tool
        def mail(to, copies=1):
            got.append(to)
            return to

        with governance.activity("mail", {"to": use(governance, "look", KIM).result}) as call:
            call.result = mail(**call.args)
    assert (got, call.result) == ([KIM], FIRST)


def test_with_no_session_a_later_turn_neither_shows_nor_mistakes_an_earlier_value():
    with Governance(policy=POLICY, store=":memory:") as governance:
        with governance.run_scope("Help."):
            history = [found := use(governance, "look", KIM).result, answer(governance, f"Found {found}").reply.text]
        with pytest.raises(GovernanceBlockedError), governance.run_scope("Again.", history=history):
            assert "@" not in answer(governance, "Fine.", "Again.", history).masked(history[1])
            assert use(governance, "look", LEE).result != FIRST
            use(governance, "mail", to=FIRST)


def test_a_model_inside_a_tool_does_not_get_the_tool_a_value(governance):
    with governance.activity("post", {"text": FIRST}) as call:
        call.result = written = answer(governance, f"Write to {FIRST}", prompt=FIRST).reply.text
    assert written == call.result == f"Write to {FIRST}"


def test_a_call_that_is_read_from_a_restored_reply_gets_only_what_restore_names(governance):
    to = answer(governance, json.dumps({"to": SECOND})).reply.text
    assert json.loads(to) == {"to": LEE}
    assert use(governance, "post", **json.loads(to)).args == {"to": SECOND}
    assert use(governance, "mail", to=LEE, body=f"x{LEE}").args == {"to": LEE, "body": f"x{SECOND}"}


@pytest.mark.parametrize("mask", [MASK, {"find": ["email"], "in": ["tool_result"]}])
def test_a_mask_that_reaches_a_tool_with_no_restore_gives_one_warning(judged_by, mask):
    with Governance(**judged_by({"redact": [mask]})) as governance, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            with governance.run_scope():
                use(governance, "text", to=use(governance, "look", KIM).result)
    (warning,) = [str(each.message) for each in caught if each.category is UserWarning]
    assert "restore" in warning and "text" in warning and KIM not in warning


def test_an_edit_that_does_not_suit_the_tool_is_refused_without_the_value(store_address, store):
    def edit():
        (request,) = until(Approvals(store).pending)
        Approvals(store).approve(request.id, by="li", args=request.args | {"copies": 2})

    policy = POLICY | {"rules": [{"id": "ask", "tool": "mail", "verdict": "require_approval"}]}
    governance = Governance(policy=policy, store=store_address, approval_poll_interval_seconds=0.02)
    with (
        governance,
        ThreadPoolExecutor() as pool,
        pytest.raises(GovernanceBlockedError) as raised,
        governance.run_scope(),
    ):
        pool.submit(edit)
        args = {"to": use(governance, "look", KIM).result, "copies": 1}
        with governance.activity("mail", args, validate=lambda edited: fail(ValueError(edited))):
            pass
    assert FIRST in str(raised.value) and KIM not in f"{raised.value!r} {raised.value.reason}"


RESUME = """
import json, sys
from openbox_governance import Governance
from openbox_governance.runtimes import Reply

with Governance(**json.loads(sys.argv[1])) as governance, governance.resume_scope(sys.argv[2], lambda _: None):
    with governance.activity("mail", {"to": "<EMAIL_ADDRESS_2>"}, key="1") as call:
        call.result = f"Sent to {call.args['to']}"
    with governance.model_call("Help.") as model:
        model.reply = Reply("Not <EMAIL_ADDRESS_1>")
print(json.dumps([call.args["to"], call.result, model.reply.text]))
"""


def test_another_process_restores_the_values_of_a_paused_run_whose_state_holds_none(store_address, store):
    policy = POLICY | {"rules": [{"id": "ask", "tool": "mail", "verdict": "require_approval"}]}
    options = {"policy": policy, "store": str(store_address), "on_approval": "pause"}
    with Governance(**options) as governance:
        with (scope := governance.run_scope("Help.", can_pause=True)) as run:
            use(governance, "look", [KIM, LEE])
            with pytest.raises(Paused) as paused, governance.activity("mail", {"to": SECOND}, key="1"):
                pass
            scope.pause({})
        governance.approvals.approve(paused.value.approval_id, by="li")
    with store.read() as tx:
        saved = tx.execute("SELECT state FROM paused").fetchall()
    assert SECOND in str(list(map(tuple, saved))) and "@customer" not in str(list(map(tuple, saved)))
    done = subprocess.run([sys.executable, "-c", RESUME, json.dumps(options), run.run_id], capture_output=True)
    assert json.loads(done.stdout or "null") == [LEE, f"Sent to {SECOND}", f"Not {KIM}"], done.stderr


@pytest.fixture
def outage(tmp_path, monkeypatch):
    """A `Governance` that fails open, whose server goes away at `stop()`."""
    monkeypatch.setattr("openbox_governance.transport.client._backoff", lambda _: 0.001)
    with contextlib.ExitStack() as stack:
        (tmp_path / "policy.yaml").write_text(json.dumps({"version": 1, **POLICY}))
        served = stack.enter_context(server_thread(str(tmp_path / "policy.yaml"), tmp_path / "served.db"))
        options = {"on_api_error": "fail_open", "timeout_seconds": 1, "session_id": "chat"}
        with Governance(**served.options, **options) as governance:
            yield SimpleNamespace(governance=governance, stop=stack.close)


def test_in_an_outage_no_tool_runs_with_a_placeholder_and_no_model_gets_a_known_value(outage):
    governance = outage.governance
    with pytest.raises(GovernanceAPIError, match="holds a value that has a placeholder"), governance.run_scope("Help."):
        use(governance, "look", [KIM, LEE])
        reply = answer(governance, f"Mailed {SECOND}").reply.text
        with governance.activity("mail", {"to": FIRST}) as call:
            outage.stop()
            call.result = {"sent": call.args["to"]}
        assert (call.args["to"], call.result) == (KIM, {"sent": FIRST})
        assert use(governance, "look", f"It is {LEE}").result == f"It is {SECOND}"
        with pytest.raises(KeyError, match=SECOND):
            governance.tool(lambda: {}[LEE], name="look")()
        assert answer(governance, "Fine.", history=["Mailed somebody"]).reply.text == "Fine."
        answer(governance, "Fine.", history=[reply])


def test_in_an_outage_a_later_turn_is_refused_and_a_new_chat_goes_ahead(outage):
    governance = outage.governance
    with governance.run_scope("Help."):
        reply = answer(governance, f"Mailed {use(governance, 'look', KIM).result}").reply.text
    outage.stop()
    with pytest.raises(GovernanceAPIError, match=f"hold {FIRST}, which only a verdict can restore"):
        use(governance, "mail", to=FIRST)
    with pytest.raises(GovernanceAPIError, match="earlier turns"), governance.run_scope("Again."):
        answer(governance, "Fine.", prompt="Again.", history=["Help.", reply])
    with governance.run_scope("Hello."):
        answer(governance, "Hi.", prompt="Hello.", history=["Hello."])
        assert answer(governance, "Bye.", prompt="Hello.", history=["Hello.", "Hi."]).reply.text == "Bye."


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.text("ab@.\\'é", min_size=1, max_size=4), min_size=1, unique=True), st.text("ab@.\\'é "))
def test_putting_placeholders_back_leaves_no_value_and_can_be_undone(values, text):
    placeholders, issued = Placeholders(), {f"<SECRET_{number}>": value for number, value in enumerate(values)}
    placeholders.learn(issued)
    masked = placeholders.put_back(text, issued)
    assert not any(value in masked for value in values)
    assert placeholders.filled(masked, issued) == text
