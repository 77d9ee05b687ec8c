"""The console in a real Chromium."""

import pytest
from joserfc import jwk
from playwright.sync_api import expect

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


def test_a_script_in_an_argument_is_shown_and_does_not_run(page, served):
    script = "</textarea><script>alert(1)</script><img src=x onerror=alert(2)>"
    ask(served, {"note": script})
    expect(page.locator(".args")).to_contain_text(script)
    page.get_by_text("see the run").click()
    expect(page.locator("#steps")).to_contain_text(script)
    assert page.locator("main img, main script").count() == 0


def test_on_a_phone_nothing_scrolls_sideways(page, served):
    page.set_viewport_size({"width": 375, "height": 700})
    args = {"note": "x" * 50_000 + " " * 100 + "THE END", "y" * 300: 1, "to": "mallory"}
    ask(served, args, "r" * 300, "refund" + "s" * 200, workflow_type="A" * 200)
    page.reload()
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
                    page.get_by_role("link", name="Approvals", exact=True).click()
                    page.get_by_role("button", name="Approve", exact=True).click()
                    expect(page.get_by_text("Approved by you.")).to_be_visible()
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
        request = served.waiting()["id"]
        link, old_link = f"{served.url}/requests/{request}", f"{served.url}/#title-{request}"

        def by_key(page):
            page.get_by_label("Key", exact=True).fill(served.key["approver"])
            page.keyboard.press("Enter")

        def at_provider(page):
            provider.sign_in_browser(page, "maria@example.com")

        for sign_in, address in ((at_provider, link), (by_key, old_link)):
            with browser.new_context() as context:
                page = context.new_page()
                for then in (sign_in, lambda _: None):
                    page.goto(provider.url)
                    page.set_content(f'<a href="{address}">The notice</a>')
                    page.get_by_text("The notice").click()
                    page.wait_for_url(f"{served.url}/**")
                    then(page)
                    expect(page.get_by_role("heading", name=f"Request {request}")).to_be_visible(timeout=10_000)
