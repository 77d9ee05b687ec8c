"""The console in a real Chromium."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from joserfc import jwk
from playwright.sync_api import expect

from openbox_governance import create_openbox_agentrt
from openbox_governance.approvals import Approvals
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user
from tests.identity_provider import IdentityProvider
from tests.serving import tool_start

RULE = {"id": "refunds-" * 7 + "ask", "tool": "refund*", "verdict": "require_approval", "reason": "Ask a person."}


@pytest.fixture
def served(serving):
    return serving({"default": "allow", "rules": [RULE]})


@pytest.fixture
def page(console, served):
    return console(served)


def ask(served, args, run_id="run", name="refund", **fields):
    reply = served.evaluate(tool_start(name, args, run_id, metadata={"gates_again": "after_edit"}, **fields))
    assert reply.json()["verdict"] == "require_approval"


def tab_to(page, target):
    for _ in range(20):
        page.keyboard.press("Tab")
        if target.evaluate("it => it === document.activeElement"):
            return
    pytest.fail("Tab does not reach it")


def test_requests_come_and_go_without_a_reload_and_typed_text_survives(page, served):
    ask(served, {"amount": 1}, "first")
    reason = page.get_by_label("Reason").first
    reason.fill("Half a thou")
    reason.press("Enter")  # which must decide nothing
    ask(served, {"amount": 2}, "second")
    expect(page.locator("article")).to_have_count(2)
    approvals = Approvals(served.store)
    approvals.reject(approvals.pending()[1].id, by="another")
    expect(page.locator("article")).to_have_count(1)
    expect(page).to_have_title("(1) Approvals · OpenBox Governance")
    expect(reason).to_have_value("Half a thou")
    expect(reason).to_be_focused()
    page.context.set_offline(True)
    expect(page.get_by_text("may be out of date")).to_be_visible()


def test_a_waiting_call_is_edited_and_approved_by_keyboard_and_the_agent_finishes(page, served):
    tools, order = Tools("refund"), 2**53 + 1

    async def agent():
        governed = await create_openbox_agentrt(**served.options)
        try:
            loop = governed.govern_loop(loop_of([call("refund", order=order, amount=250), "Done"], tools))
            return await asyncio.wait_for(loop.run(AGENT, user()), 90)
        finally:
            await governed.aclose()

    with ThreadPoolExecutor() as pool:
        running = pool.submit(asyncio.run, agent())
        expect(page.locator(".args")).to_contain_text(str(order))
        tab_to(page, page.get_by_text("Edit the arguments"))
        page.keyboard.press("Enter")
        tab_to(page, page.locator("textarea"))
        page.keyboard.press("Control+a")
        page.keyboard.insert_text(f'{{"order": {order}, "amount": 90}}')
        tab_to(page, page.get_by_role("button", name="Approve the edit"))
        assert tools.calls == []
        page.keyboard.press("Enter")
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        assert running.result().termination_reason == "completed"
    assert tools.calls == [("refund", {"order": order, "amount": 90})]


def test_a_script_in_an_argument_is_shown_and_does_not_run(page, served):
    script = "</textarea><script>alert(1)</script><img src=x onerror=alert(2)>"
    ask(served, {"note": script})
    expect(page.locator(".args")).to_contain_text(script)
    page.get_by_text("see the run").click()
    expect(page.locator("#steps")).to_contain_text(script)
    assert page.locator("main img, main script").count() == 0


def test_on_a_phone_nothing_scrolls_sideways_and_a_long_argument_hides_nothing_else(page, served):
    page.set_viewport_size({"width": 375, "height": 700})
    args = {"note": "x" * 50_000 + " " * 100 + "THE END", "y" * 300: 1, "to": "mallory"}
    ask(served, args, "r" * 300, "refund" + "s" * 200, workflow_type="A" * 200)
    page.reload()
    for text in ("THE END", "mallory"):
        shown = page.locator(".args").get_by_text(text)
        assert shown.is_visible()
        assert shown.evaluate("it => it.closest('dd').scrollHeight <= it.closest('dd').clientHeight + 1")
    run = page.get_by_text("see the run").get_attribute("href")
    for path in ("/", run, "/runs", "/docs", "/overview", "/runs?since=x"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
    page.get_by_text("Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.only_on("sqlite", "it is about the browser")
def test_a_person_signs_in_at_the_provider_lands_on_the_shared_link_and_approves(browser, serving):
    rules = {"groups": {"finance": []}, "rules": [RULE | {"approvers": {"from": "finance"}}]}
    with IdentityProvider() as provider:
        provider.add("maria@example.com", ["finance"])
        provider.add("mallory@example.com", ["finance"], email="maria@example.com", email_verified=False)
        served = serving(rules, **provider.options("finance=approver"))
        ask(served, {"amount": 1})
        for has_scripts in (False, True):
            with browser.new_context(base_url=served.url, java_script_enabled=has_scripts) as context:
                page = context.new_page()
                page.goto("/runs/timeline?id=run")
                provider.sign_in_browser(page, "mallory@example.com")
                expect(page.get_by_role("alert")).to_contain_text("has not verified the address")
                provider.sign_in_browser(page, "maria@example.com")
                expect(page.get_by_text("maria@example.com (approver)")).to_be_visible()
                assert page.url == f"{served.url}/runs/timeline?id=run"
                assert [(each["name"], each["sameSite"]) for each in context.cookies()] == [
                    ("openbox_session", "Strict")
                ]
                if has_scripts:
                    page.get_by_role("link", name="Approvals").click()
                    page.get_by_role("button", name="Approve", exact=True).click()
                    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
                page.get_by_role("button", name="Sign out").click()
                expect(page.get_by_role("link", name="Sign in with single sign-on")).to_be_visible()
    assert served.poll("run", "call").json()["action"] == "allow"


@pytest.mark.only_on("sqlite", "it is about the browser")
def test_a_token_from_another_issuer_for_another_audience_or_expired_lets_no_browser_in(browser, serving):
    key = jwk.RSAKey.generate_key(auto_kid=True)
    with IdentityProvider() as provider:
        provider.add("maria@example.com", ["finance"])
        served = serving(None, **provider.options("finance=approver"))
        with browser.new_context(base_url=served.url) as context:
            page = context.new_page()
            page.goto("/")
            for why, claims in {
                "another issuer": {"iss": "https://elsewhere.example"},
                "another audience": {"aud": "other"},
                "has expired": {"exp": 1},
            }.items():
                provider.sign_with(key, **claims)
                provider.sign_in_browser(page, "maria@example.com")
                expect(page.get_by_role("alert")).to_contain_text(why)
                assert context.cookies() == []
            provider.sign_with(key)
            provider.sign_in_browser(page, "maria@example.com")
            expect(page.get_by_text("maria@example.com (approver)")).to_be_visible()


@pytest.mark.only_on("sqlite", "it is about the browser")
def test_a_notices_link_from_another_site_leads_to_its_request_signed_in_or_not(browser, serving):
    with IdentityProvider() as provider:
        provider.add("maria@example.com", ["finance"])
        served = serving({"rules": [RULE]}, **provider.options("finance=approver"))
        ask(served, {"amount": 1})
        link = f"{served.url}/#title-{served.waiting()['id']}"

        def by_key(page):
            page.get_by_label("Key", exact=True).fill(served.key["approver"])
            page.keyboard.press("Enter")

        for sign_in in (lambda page: provider.sign_in_browser(page, "maria@example.com"), by_key):
            with browser.new_context() as context:
                page = context.new_page()
                for then in (sign_in, lambda _: None):
                    page.goto(provider.url)
                    page.set_content(f'<a href="{link}">The notice</a>')
                    page.get_by_text("The notice").click()
                    page.wait_for_url(link)
                    then(page)
                    expect(page.locator("h2:target")).to_be_visible(timeout=10_000)
