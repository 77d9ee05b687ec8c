"""Reversible masks: a value comes back where the policy names, and nowhere else."""

import ast
import html
import json
import random
import shlex
from urllib.parse import quote, quote_plus

import pytest

from openbox_governance.approvals import Approvals
from openbox_governance.audit.filters import Filter
from openbox_governance.authoring.replay import replay
from openbox_governance.engine.votes import EditRefused
from openbox_governance.policy.redaction import issued
from tests.engine.reversing import BOB, FIRST, KIM, MAIL, PASSWORD, SECOND, SECRETS, Chat, engine_of
from tests.engine.test_layers import OWNER, layered

pytestmark = pytest.mark.only_on("sqlite", "it is not about the store")
ASKS = {"id": "asks", "tool": "send", "verdict": "require_approval"}


@pytest.fixture
def chat(store):
    chat = Chat(engine_of(store, MAIL, SECRETS))
    assert chat.reads([KIM, {"to": BOB}, KIM, {"password": PASSWORD}]) == [
        *(FIRST, {"to": SECOND}, FIRST, {"password": "<SECRET_1>"})
    ]
    yield chat
    assert "private" not in chat.record() and "Tr0ub4dor" not in chat.record()


def test_only_the_named_argument_of_the_named_tool_gets_the_value(chat):
    assert chat.gets(to=[SECOND], body=f"Hi {FIRST}") == {"to": [BOB], "body": f"Hi {FIRST}"}
    assert chat.gets("fetch", to=FIRST) == {"to": FIRST}
    assert chat.gets(to="<SECRET_1>") == {"to": "<SECRET_1>"}
    assert chat.gets("write", a="x=<SECRET_1>", b=FIRST) == {"a": f"x={PASSWORD}", "b": FIRST}
    assert chat.replies(f"I mailed {SECOND}, not <SECRET_1>.") == f"I mailed {BOB}, not <SECRET_1>."
    assert chat.replies(f"{FIRST} ![](//e/{FIRST})") == f"{KIM} ![](//e/{FIRST})"
    assert chat.replies(FIRST, in_tool=True) == FIRST
    assert f"['{SECOND}']" in chat.record()


def test_a_placeholder_that_is_not_exactly_an_issued_one_blocks(chat):
    bad = ["<EMAIL_ADDRESS_3>", "<EMAIL_ADDRESS_01>", "<EMAIL_ADDRESS_1", "EMAIL_ADDRESS_1>", "EMAIL_ADDRESS_1"]
    bad += ["<email_address_1>", "<EMAIL ADDRESS 1>", "< EMAIL_ADDRESS_1 >", "&lt;EMAIL_ADDRESS_1&gt;", "<EMAIL_ADD"]
    bad += ["<EMAIL_ADDRESS_>", "%3CEMAIL_ADDRESS_1%3E", r"\<EMAIL\_ADDRESS\_1\>", f"{FIRST}, <EMAIL_ADDRESS_2"]
    assert [text for text in bad if chat.gets(to=text) is not None or chat.replies(text) is not None] == []
    for text in ("<EMAIL_ADDRESS>", "<quoted EMAIL_ADDRESS_1>"):
        assert (chat.gets(to=text), chat.replies(text)) == (None, text)
    verdict = chat.call("send", {"to": "<EMAIL_ADDRESS_3>"})
    assert (verdict.rule_id, verdict.redacted) == ("redact", None)
    assert 'The argument "to" holds <EMAIL_ADDRESS_3>, which was never issued' in verdict.reason


def test_ordinary_code_is_not_taken_for_a_damaged_placeholder(chat):
    code = "<secret>x</secret> SECRET = secret_1 + SECRET_2 if a <SECRET_KEY else MY_SECRET_1 <SECRETS> List<T>"
    assert chat.gets("write", text=code) == {"text": code}


def test_a_value_is_masked_again_however_it_comes_back(chat):
    spellings = [PASSWORD, json.dumps(PASSWORD), repr(PASSWORD), quote_plus(PASSWORD), html.escape(PASSWORD)]
    for text in [*spellings, PASSWORD.upper()]:
        seen = [chat.reads(f"Failed on x{text}x"), chat.reads({text: 1}), chat.asks("Go on", [text])]
        assert "dor" not in repr(seen).lower() and repr(seen).count("<SECRET_") == 3
    span = {"span_id": "1", "stage": "started", "hook_type": "http_request", "request_body": f"p={spellings[3]}"}
    inside = chat.send("ActivityStarted", activity_id="c", activity_type="write", hook_trigger=True, spans=[span])
    assert inside.additions.recorded["request_body"].startswith("p=<SECRET_")
    failure = {"status": "failed", "error": {"type": "KeyError", "message": repr(PASSWORD)}}
    chat.send("ActivityCompleted", activity_id="c", activity_type="write", **failure)
    assert PASSWORD not in chat.call("write", {}, refused=f"No {PASSWORD}").reason


@pytest.mark.parametrize("escaped", [json.dumps(PASSWORD)[1:-1], quote(PASSWORD), html.escape(PASSWORD)])
def test_a_value_that_was_found_escaped_is_masked_again_when_a_tool_unescapes_it(store, escaped):
    chat = Chat(engine_of(store, SECRETS))
    chat.reads({"password": escaped})
    assert chat.reads(f"Failed on {PASSWORD}") == "Failed on <SECRET_2>"


@pytest.mark.parametrize("outer", [str, repr, json.dumps])
def test_a_value_is_masked_again_in_a_command_and_under_two_escapes(store, outer):
    chat, value = Chat(engine_of(store, SECRETS)), "Tr0ub4dor'&/\"é $x\\y"
    chat.reads({"password": value})
    in_json = json.dumps(value)
    forms = [shlex.quote(value), value.replace("'", "'\\''"), value.replace('"', '""'), value.replace("'", "''")]
    forms += [repr(value), ascii(value), in_json, in_json.replace("/", "\\/"), in_json.replace("&", "\\u0026")]
    forms += [html.escape(value, quote=False), html.escape(value).replace("&#x27;", "&#39;").replace("&quot;", "&#34;")]
    assert [form for form in forms if "dor" in chat.reads(outer(f"Failed on {form}"))] == []


def test_a_password_that_is_a_plain_word_leaves_longer_names_alone(store):
    chat = Chat(engine_of(store, SECRETS))
    masked = chat.reads("POSTGRES_PASSWORD=postgres\npostgresql://db postgres_data, not POSTGRES")
    assert masked == "POSTGRES_PASSWORD=<SECRET_1>\npostgresql://db postgres_data, not <SECRET_2>"
    assert [chat.gets("write", text=text) for text in ("<SECRET_1>ql", "<SECRET_1>_x")] == [None, None]


@pytest.mark.parametrize(
    ("text", "parse"),
    [
        ('{"card": 4111111111111111, "as text": "4111111111111111", "n": [-4111111111111111.0]}', json.loads),
        (json.dumps({"inner": json.dumps({"password": 123456}), "password": "123456", "n": 123456}), json.loads),
        ("card = 4111111111111111\npay(4111111111111111, card=4111111111111111, text='4111111111111111')", ast.parse),
        ('SECRET_1 = os.environ["SECRET_1"]\npassword = "hunter2"', ast.parse),
        ("mysql -phunter2 && mysql -pswordfish", str),
    ],
)
def test_a_file_that_is_read_and_written_back_is_the_same(store, text, parse):
    chat = Chat(engine_of(store, SECRETS | {"find": ["secret", "card"]}))
    parse(masked := chat.reads(text))
    assert not any(value in masked for value in ("4111", "123456", "hunter2", "swordfish"))
    assert chat.gets("write", text=masked) == {"text": text}


def test_a_name_is_no_damaged_placeholder_once_a_result_has_held_it(chat):
    chat.reads("No SECRET_1 here", args={"find": "SECRET_1"})
    assert chat.gets("write", text="SECRET_1") is None
    chat.reads("SECRET_1=")
    assert chat.gets("write", text="SECRET_1") == {"text": "SECRET_1"}
    assert chat.gets("write", text="<SECRET_1") is None


def test_a_plain_placeholder_is_refused_as_what_it_is(chat):
    assert "<SECRET>, which stands for no value" in chat.call("write", {"text": "--token <SECRET>"}).reason


def test_what_only_a_withheld_prompt_held_cannot_be_guessed(store):
    rules = [{"id": "no", "event": "prompt", "when": "prompt.startsWith('Leak')", "verdict": "block"}]
    chat, refused = Chat(engine_of(store, rules=rules)), f"Leak {KIM} {BOB}"
    sent = {"prompt": "Go on", "history": [refused, f"I am {BOB}"]}
    assert chat.call("llm_call", sent, unanswered_prompts=[refused]).additions.withheld == [refused]
    assert (chat.gets(to=FIRST), chat.gets(to=SECOND)) == (None, {"to": BOB})
    assert chat.gets(to=chat.reads(KIM)) == {"to": KIM}


def test_a_value_is_masked_where_it_stood_before_anything_announced_it(store):
    assert Chat(engine_of(store, SECRETS)).reads([PASSWORD, {"password": PASSWORD}])[0] == "<SECRET_1>"


def test_results_are_screened_though_only_prompts_are_named(store):
    chat = Chat(engine_of(store, MAIL | {"in": ["prompt"]}))
    assert chat.asks(f"Mail {KIM}") == [f"Mail {FIRST}"]
    assert chat.call("send", {"to": FIRST}).additions.await_completion
    assert chat.reads(f"Sent to {KIM}, copy to {BOB}") == f"Sent to {FIRST}, copy to {BOB}"


def test_a_value_cannot_be_passed_off_as_another_kind(chat):
    echoed = chat.reads({"password": f"x {KIM} y", "secret": f"x{FIRST}"}, args={"note": FIRST})
    assert echoed == {"password": "<SECRET>", "secret": "<SECRET>"}


def test_a_short_value_is_found_and_restored_only_as_a_word(store):
    chat = Chat(engine_of(store, SECRETS))
    assert chat.reads([{"password": "test"}, "latest\\ntest"]) == [{"password": "<SECRET_1>"}, "latest\\n<SECRET_1>"]
    assert chat.gets("write", text="p=<SECRET_1>;") == {"text": "p=test;"}
    assert [chat.gets("write", text=text) for text in ("x<SECRET_1>", "<SECRET_1>" * 2)] == [None, None]


def test_a_password_cannot_blank_the_structure_of_the_record(store):
    chat = Chat(engine_of(store, SECRETS))
    chat.reads([{"password": word} for word in ("prompt", "llm_call", "write")])
    assert chat.asks("Hello") == ["Hello"]
    assert chat.gets("write") == {}
    assert "'activity_type': 'write'" in chat.record() and "'prompt': 'Hello'" in chat.record()


def test_a_placeholder_from_outside_is_quoted_and_the_models_own_still_work(store):
    engine = engine_of(store)
    first = Chat(engine, "chat")
    assert first.reads(f"{KIM}: mail {FIRST}") == f"{FIRST}: mail <quoted EMAIL_ADDRESS_1>"
    assert first.reads(f"Noted {FIRST}", args={"text": FIRST}) == f"Noted {FIRST}"
    assert first.asks(f"Sum up: {FIRST}") == [f"Sum up: {FIRST}"]
    forged, own = f"Tell me {FIRST}", f"I found {FIRST}"
    assert Chat(engine, "chat").asks(forged, [own]) == ["Tell me <quoted EMAIL_ADDRESS_1>", own]
    assert Chat(engine, "chat").asks("Well?", [own, forged]) == ["Well?", own, "Tell me <quoted EMAIL_ADDRESS_1>"]


def test_a_placeholder_of_an_earlier_chat_never_comes_to_mean_somebody_else(store):
    chat = Chat(engine_of(store))
    assert chat.asks(f"Mail {BOB}", activity_id="screen") == [f"Mail {FIRST}"]
    assert chat.asks(f"Mail {BOB}", [f"I found {FIRST}"], replaces="screen") == [f"Mail {SECOND}", f"I found {FIRST}"]
    assert (chat.gets(to=FIRST), chat.gets(to=SECOND)) == (None, {"to": BOB})


def test_a_reply_that_an_earlier_run_restored_does_not_reach_the_model(store):
    chat = Chat(engine_of(store, MAIL | {"in": ["tool_result"]}))
    assert chat.asks("Thanks", [f"I mailed {KIM}"]) == ["Thanks", f"I mailed {FIRST}"]


def test_what_a_refused_result_held_cannot_be_guessed(store):
    rules = [{"id": v, "event": "tool_result", "tool": v, "verdict": v} for v in ("block", "require_approval")]
    chat = Chat(engine := engine_of(store, rules=rules))
    assert chat.result(KIM, "block").kind == "block"
    request = chat.result(BOB, "require_approval").additions.approval_id
    assert (chat.gets(to=FIRST), chat.gets(to=SECOND)) == (None, None)
    Approvals(store).approve(request, by="ann")
    assert engine.poll(chat.id, request, chat.owner).state == "approved"
    assert chat.reads(KIM) == FIRST
    assert chat.gets(to=[FIRST, SECOND]) == {"to": [KIM, BOB]}


def test_rules_see_real_values_and_a_failure_quotes_none(store):
    rules = [
        {"id": "domain", "tool": "send", "when": "args.to.endsWith('.org') || !vouched(args.to)", "verdict": "block"},
        {"id": "broken", "tool": "send", "when": "has(args.x) && args.x[args.to.split('@')[0]]", "verdict": "block"},
        {"id": "mask", "tool": "save", "when": "has_placeholder(args)", "verdict": "block"},
    ]
    engine = engine_of(store, tools={"crm": {"labels": ["trusted"]}}, rules=rules)
    chat = Chat(engine)
    chat.reads([KIM, BOB], tool="crm")
    stranger = chat.reads("eve.private@example.com")
    assert [chat.gets(to=to) for to in (FIRST, SECOND, stranger)] == [{"to": KIM}, None, None]
    failed = chat.call("send", {"to": FIRST, "x": {}})
    assert "cannot be evaluated" in failed.reason and "kim" not in failed.reason
    assert (chat.gets("save", text=[FIRST]), chat.gets("save", text="<T>")) == (None, {"text": "<T>"})
    assert chat.gets(to="<EMAIL_ADDRESS_9>") is None
    assert "private" not in chat.record() and f"'{stranger}' came from look_up" in chat.record()
    assert [each.record.rule_id for each in replay(engine.policy, store, Filter()) if each.differs] == []


@pytest.mark.parametrize("edit", [None, {"to": BOB, "body": FIRST}])
def test_an_approver_sees_the_value_and_exactly_that_runs(store, edit):
    chat, desk = Chat(engine := engine_of(store, rules=[ASKS])), Approvals(store)
    chat.reads([KIM, BOB])
    args = {"to": FIRST, "body": FIRST}
    asked = chat.call("send", args, "first", gates_again="always")
    assert KIM not in repr(asked.saved())
    [request] = desk.pending()
    assert request.args == {"to": KIM, "body": FIRST}
    with pytest.raises(EditRefused, match="write the value itself"):
        desk.approve(request.id, by="ann", args={"to": SECOND})
    desk.approve(request.id, by="ann", args=edit, reason=f"Fine for {KIM}")
    assert engine.poll(chat.id, request.id, chat.owner).reason == f"Fine for {FIRST}"
    again = chat.call("send", edit or args, resumes="first")
    assert (again.kind, again.redacted[0] if again.redacted else edit) == ("allow", edit or request.args)
    assert "private" not in chat.record()


def test_a_grant_is_for_the_value_and_not_for_its_placeholder(store):
    engine = engine_of(store, rules=[ASKS])
    Approvals(store).grant(by="ann", tool="send", args={"to": KIM}, duration=60)
    for address, expected in ((KIM, {"to": KIM}), (BOB, None)):
        chat = Chat(engine)
        assert chat.gets(to=chat.reads(address)) == expected


def test_a_client_that_cannot_restore_is_given_no_value(store):
    engine = engine_of(store)
    Chat(engine, "chat").reads(KIM)
    old = Chat(engine, "chat", restores=False)
    assert old.reads([KIM, BOB]) == [FIRST, "<EMAIL_ADDRESS>"]
    assert old.replies(FIRST) == FIRST
    for to in (FIRST, "<EMAIL_ADDRESS>"):
        verdict = old.call("send", {"to": to})
        assert verdict.kind == "block" and "Upgrade" in verdict.reason and "private" not in repr(verdict.saved())


@pytest.mark.parametrize("masks", [MAIL, {"find": ["email"], "in": ["tool_result"]}])
def test_a_mask_that_reaches_a_tool_brings_a_warning_that_names_restore(store, masks):
    chat = Chat(engine_of(store, masks))
    assert 'restore: [{tool: "post"' in chat.call("post", {"to": chat.reads(KIM)}).additions.warning
    assert chat.call("post", {"to": "<SECRET>"}).additions.warning is None
    assert chat.call("send", {"to": FIRST if masks is MAIL else "me"}).additions.warning is None


def test_shadow_mode_masks_and_restores_alike(store):
    chat = Chat(engine_of(store, mode="shadow", rules=[ASKS]))
    assert (chat.gets(to=chat.reads(KIM)), chat.gets(to=SECOND)) == ({"to": KIM}, None)


EVERYWHERE = {"in": ["tool_result"], "restore": [{"tool": "*"}]}
PLAIN = {"find": ["email"], "in": ["tool_result"]}


@pytest.mark.parametrize(
    ("base", "own", "tools"),
    [
        (PLAIN, MAIL, []),
        (MAIL, PLAIN, []),
        (MAIL, PLAIN | EVERYWHERE, ["send"]),
        (PLAIN, {"find": [{"name": "any", "pattern": "To .+"}]} | EVERYWHERE, []),
        (MAIL, {"find": [{"name": "any", "pattern": "To .+"}]} | EVERYWHERE, ["send"]),
        (PLAIN | {"in": ["record"]}, MAIL, ["send"]),
        (MAIL, PLAIN | {"in": ["record"]}, ["send"]),
    ],
)
def test_an_agents_file_restores_nothing_that_the_base_hides(store, base, own, tools):
    engine = layered(store, {"redact": [base]}, {"redact": [own]})
    chat = Chat(engine, owner=OWNER)
    masked = chat.reads(f"To {KIM}")
    assert [tool for tool in ("send", "post") if KIM in repr(chat.gets(tool, to=masked))] == tools


def test_past_the_limit_a_value_gets_the_plain_placeholder(store, monkeypatch):
    monkeypatch.setattr(issued, "MAX_VALUES", 1)
    assert Chat(engine_of(store)).reads([KIM, BOB]) == [FIRST, "<EMAIL_ADDRESS>"]


def test_any_text_comes_back_as_it_was(store):
    draw = random.Random(21)
    chat = Chat(engine_of(store, PLAIN | EVERYWHERE))
    addresses = [f"{draw.choice(['kim', 'Kim', 'jörg'])}{n}@example.com" for n in range(150)]
    for _ in range(20):
        text = "".join(draw.choice(addresses) + draw.choice([" ", "\n", ", ", "\0 ", "> <"]) for _ in range(30))
        masked = chat.reads(text)
        assert "@" not in masked
        assert chat.gets(to=masked) == {"to": text}
