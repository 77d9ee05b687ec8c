"""The console over plain HTTP, as a browser without scripts would use it."""

import html
import re

import httpx
import pytest

from openbox_governance.approvals import Approvals
from openbox_governance.audit import head
from openbox_governance.server.console.pages import run_link
from openbox_governance.store import sessions
from tests.browsing import Visitor, field, links, main_of
from tests.serving import event, tool_start

POLICY = {
    "redact": [{"find": ["email"], "in": ["record"]}],
    "default": "allow",
    "rules": [
        {"id": "ask", "tool": "refund*", "verdict": "require_approval", "reason": "Refunds need a person."},
        {"id": "never", "tool": "wipe", "verdict": "block", "reason": "Nothing is wiped."},
    ],
}
PAGES = ["/", "/runs", run_link("run"), "/overview"]


@pytest.fixture
def served(serving):
    served = serving(POLICY)
    served.http.headers["accept"] = "text/html"
    return served


@pytest.fixture
def approver(served):
    return Visitor(served, "approver")


def refund(served, args=None, name="refund", **fields):
    """Asks, and returns the start of the request's form addresses."""
    metadata = {"gates_again": "after_edit", "context": {"session_id": "chat"}} | fields.pop("metadata", {})
    reply = served.evaluate(tool_start(name, args or {"amount": 250}, metadata=metadata, **fields)).json()
    assert reply["verdict"] == "require_approval"
    return f"/approvals/{pending(served)[-1].id}"


def pending(served):
    return Approvals(served.store).pending()


def verdict(served, name, args=None, **fields):
    return served.evaluate(tool_start(name, args, **fields)).json()["verdict"]


def test_no_page_or_form_answers_without_a_session(served):
    request = refund(served)
    replies = [served.get(path) for path in PAGES] + [served.post(f"{request}/approve")]
    assert {(reply.status_code, "refund" in reply.text) for reply in replies} == {(401, False)}
    assert 'autocomplete="username"' in replies[0].text
    assert len(pending(served)) == 1


@pytest.mark.parametrize("key", ["agent", "obx_live_unknown", ""])
def test_only_an_approver_or_auditor_signs_in(served, key):
    welcome = Visitor(served, key).welcome
    assert (welcome.status_code, welcome.headers.get("set-cookie")) == (401, None)


def test_signing_in_leads_to_the_page_that_was_asked_for_and_never_to_another_site(served):
    def after_signing_in(then):
        again = served.http.post("/sign-in", data={"key": "mistyped", "then": then})
        form = {"key": served.key["auditor"], "then": html.unescape(field(again.text, "then"))}
        led = {served.http.post("/sign-in", data=each).headers["location"] for each in (form, form | {"then": then})}
        served.http.cookies.clear()
        return led

    for path in [*PAGES, "/docs", "/runs?tool=a&since=1d", run_link("a/../b é")]:
        assert after_signing_in(html.unescape(field(served.http.get(path).text, "then"))) == {path}
    for then in ("//other.test", "/\\other.test", "https://other.test/runs", "/runs/..//other.test", "/runs?\r\na: b"):
        assert after_signing_in(then) == {"/"}


def test_the_cookie_is_not_the_key_and_is_kept_from_scripts_other_sites_and_the_store(served, approver):
    cookie = approver.welcome.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and served.key["approver"] not in cookie
    with served.store.read() as tx:
        [kept] = tx.execute("SELECT * FROM console_sessions").fetchall()
    assert approver.cookie["cookie"].partition("=")[2] not in kept
    over_tls = served.http.post(
        "/sign-in", data={"key": served.key["approver"]}, headers={"x-forwarded-proto": "https"}
    )
    assert "Secure" in over_tls.headers["set-cookie"]


@pytest.mark.parametrize("ending", ["sign out", "revoke", "expire"])
def test_a_session_ends_on_the_server(served, approver, monkeypatch, ending):
    assert approver.get("/").status_code == 200
    if ending == "sign out":
        approver.post("/sign-out")
    elif ending == "revoke":
        served.revoke(served.key["approver"])
    else:
        later = sessions.now() + sessions.LIFE_SECONDS * 10**6
        monkeypatch.setattr(sessions, "now", lambda: later)
    assert approver.get("/").status_code == 401


def test_an_auditor_sees_no_real_values_and_changes_nothing(served, approver):
    email = "ada@example.com"
    request = refund(served, {"to": email}, metadata={"prompt": f"Pay {email}", "context": {"user": email}})
    grant = Approvals(served.store).grant(by="someone", rule="other", duration=60)
    auditor, before = Visitor(served, "auditor"), head(served.store)
    assert email in approver.read("/")
    assert "Refunds need a person." in auditor.read("/")
    assert not [path for path in PAGES if email in auditor.read(path) or email in auditor.get(path).text]
    assert not links(auditor.get("/"), "/(?:approvals|grants)") + links(auditor.get(run_link("run")), "/runs/stop")
    for form in (f"{request}/approve", f"{request}/reject", f"/grants/{grant.id}/revoke", run_link("run", "stop")):
        assert auditor.post(form).status_code == 403
    assert head(served.store) == before


def test_a_sign_in_form_is_small(served):
    assert served.http.post("/sign-in", data={"key": served.key["approver"], "more": "x" * 5000}).status_code == 413


def test_a_form_needs_its_own_sessions_token_and_our_origin(served, approver):
    form = f"{refund(served)}/approve"
    for token in ("", "é", Visitor(served, "approver").csrf):
        assert approver.post(form, csrf=token).status_code == 403
    assert served.http.post(form, headers=approver.cookie).status_code == 403
    elsewhere = [{"origin": origin} for origin in ("https://other.test", "http://127.0.0.1:1", "null", "http://[")]
    for headers in [*elsewhere, {"sec-fetch-site": "same-site"}, {"sec-fetch-site": "cross-site"}]:
        assert approver.post(form, headers).status_code == 403
        assert approver.post("/sign-in", headers, key=served.key["approver"]).status_code == 403
    assert approver.get(form).status_code == 405
    assert len(pending(served)) == 1
    assert approver.post(form, {"origin": served.url}).status_code == 303
    assert not pending(served)


def test_every_page_has_a_strict_policy_and_loads_nothing_from_elsewhere(served, approver):
    refund(served)
    for reply in [*map(approver.get, [*PAGES, run_link("none")]), served.get("/")]:
        assert re.sub("'sha256-[^']+'", "HASH", reply.headers["content-security-policy"]) == (
            "default-src 'none'; style-src HASH; script-src HASH; connect-src 'self'; img-src data:; "
            "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
        )
        assert reply.headers["cache-control"] == "no-store"
        assert not re.search(r'(src|href)="(https?:|//)', reply.text)


@pytest.mark.parametrize(("decision", "state"), [("approve", "approved"), ("reject", "rejected")])
def test_a_decision_is_recorded_once_under_the_keys_name(served, approver, decision, state):
    request = refund(served)
    assert approver.post(f"{request}/{decision}", reason="I checked", by="another").status_code == 303
    assert re.search(f"{state} by approver .*I checked", approver.read(run_link("run")))
    late = approver.post(f"{request}/approve")
    assert late.status_code == 409 and f"{state.capitalize()} by you" in late.text


@pytest.mark.parametrize(
    "value", ["123456789012345678901234567890", "1.0", "1e999", '"a\\r\\nb \\u202e\\ud83d\\ude00 &amp; </textarea>"']
)
def test_an_untouched_edit_box_is_no_edit(served, approver, value):
    body = httpx.Request(
        "POST", served.url, json=tool_start("refund", {"x": "X"}, metadata={"gates_again": "after_edit"})
    )
    served.post("/api/v1/governance/evaluate", "agent", content=body.content.replace(b'"X"', value.encode()))
    page = approver.get("/")
    box = html.unescape(re.search("<textarea[^>]*>(.*?)</textarea>", page.text, re.S)[1]).replace("\n", "\r\n")
    assert approver.post(links(page, "/approvals")[0], args=box, unedited=field(page.text, "unedited")).is_redirect
    with served.store.read() as tx:
        [(state, private)] = tx.execute("SELECT state, private FROM approvals").fetchall()
    assert state == "approved" and '"edit"' not in private


@pytest.mark.parametrize("grant", ["call-session", "call-hour", "rule-session", "rule-hour"])
def test_a_grant_covers_what_it_says_until_it_is_revoked(served, approver, grant):
    def covered(name, amount, session):
        metadata = {"context": {"session_id": session}}
        return verdict(served, "refund", {"amount": amount}, run_id=name, metadata=metadata) == "allow"

    approver.post(f"{refund(served)}/approve", grant=grant)
    assert covered("same", 250, "chat")
    assert covered("other amount", 1, "chat") == grant.startswith("rule")
    assert covered("other session", 250, "other") == grant.endswith("hour")
    [revoke] = links(approver.get("/grants"), "/grants/")
    assert approver.post(revoke).status_code == 303
    assert not covered("afterwards", 250, "chat")


def test_an_agents_text_stays_text_on_every_page(served, approver):
    markup = "\"'><xss onfocus=a>{{7*7}}"
    text = f"{markup}\u202e\u200b\u3164\x1b"
    metadata = {"prompt": text, "context": {text: text}}
    served.evaluate(event("WorkflowStarted", markup, workflow_type=text, metadata=metadata))
    served.evaluate(event("SignalReceived", markup, signal_name="user_prompt", signal_args=[text]))
    verdict(served, markup, {text: text}, run_id=markup, activity_id="first")
    ended = {"activity_id": "first", "activity_type": markup, "activity_output": text, "error": text, "status": text}
    served.evaluate(event("ActivityCompleted", markup, **ended))
    refund(served, {text: text * 100}, f"refund{markup}", run_id=markup, workflow_type=text, metadata=metadata)
    query = httpx.QueryParams(tool=markup)
    for path in ["/", "/runs", f"/runs?{query}", run_link(markup), run_link(f"no{markup}")]:
        page = approver.get(path).text
        assert "&lt;xss onfocus=a&gt;{{7*7}}" in page
        assert not re.search("<xss|[\u202e\u200b\u3164\x1b]", page)
    assert "\\u202e\\u200b\\u3164" in approver.read("/")
    unprintable = approver.get(run_link(f"no{text}")).text
    assert "There is no such run." in unprintable and "onfocus=a" not in unprintable


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_someone_who_does_not_qualify_gets_a_page_that_says_why(serving, decision):
    rule = POLICY["rules"][0] | {"approvers": {"from": "finance"}}
    served = serving({"groups": {"finance": ["maria"]}, "rules": [rule]})
    refused = Visitor(served, "approver").post(f"{refund(served)}/{decision}")
    assert refused.status_code == 403 and "needs someone from finance" in main_of(refused)
