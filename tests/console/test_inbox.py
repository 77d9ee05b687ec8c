"""Deciding in a real Chromium."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from openbox_governance import create_openbox_agentrt
from openbox_governance.approvals import Approvals
from openbox_governance.server.console import inbox
from openbox_governance.testing import call
from tests import needs
from tests.agents import AGENT, Tools, loop_of, user
from tests.console.asking import POLICY, ask, poll, run_of
from tests.serving import event

pytestmark = pytest.mark.only_on("sqlite", "it is about the browser")

# Pages refresh without their second's wait, and the browser does nothing to keep them still.
QUICK = """
const later = setTimeout;
window.setTimeout = (work, ms) => later(work, ms >= 1000 ? 100 : ms);
addEventListener("DOMContentLoaded", () => (document.documentElement.style.overflowAnchor = "none"));
"""
PLACES = "cards => cards.map(it => JSON.stringify(it.getBoundingClientRect()))"


@pytest.fixture
def served(serving):
    return serving(POLICY)


@pytest.fixture
def open_as(console, served):
    def open_page(name="maria", path="/", **options):
        page = console(served, served.new_key(name, "approver"), "about:blank", **options)
        page.add_init_script(QUICK)
        page.goto(path)
        return page

    return open_page


def card(page, request):
    return page.locator(f"#request-{request}")


def edit(shown, **typed):
    shown.get_by_text("Edit the values").click()
    for name, text in typed.items():
        shown.get_by_label(name, exact=True).fill(text)


def press(shown, button="Approve"):
    shown.get_by_role("button", name=button).click()


@pytest.mark.parametrize(("width", "scrolled"), [(1280, 0), (390, 10**6)])
def test_no_card_moves_whatever_happens_and_a_click_lands_on_no_other(open_as, served, jump, width, scrolled):
    rejected, voted, edited = ask(served), ask(served, tool="pay_large"), ask(served, tool="pay_large")
    own, expiring = ask(served), ask(served, poll_interval_ms=1000)
    page, desk = open_as(viewport={"width": width, "height": 800}), Approvals(served.store)
    press(card(page, own))
    page.evaluate(f"scrollTo(0, {scrolled})")
    watched = page.locator("article:nth-child(-n + 5), article:nth-child(-n + 5) button")
    before = watched.evaluate_all(PLACES)
    aim = card(page, rejected).locator(".yes").bounding_box()

    desk.reject(rejected, by="omar", reason="Paid already. " * 50)
    desk.approve(voted, by="li")
    desk.approve(edited, by="omar", args={"amount": 550, "note": "long\n" * 30})
    arrived = ask(served)
    poll(served, own)
    jump(60)
    expect(card(page, rejected)).to_contain_text("Rejected by omar. The call did not run.")
    expect(card(page, voted)).to_contain_text("1 of 2 from finance · approved by li · waits for maria, omar")
    expect(card(page, edited)).to_contain_text("amount 900 → 550")
    expect(card(page, own)).to_contain_text("Approved by you. The call is running.")
    expect(card(page, expiring)).to_contain_text("The agent has stopped asking")
    expect(card(page, arrived)).to_be_visible()
    assert watched.evaluate_all(PLACES) == before
    page.mouse.click(aim["x"] + 5, aim["y"] + 5)
    expect(card(page, edited).get_by_role("button")).to_have_count(0)
    assert [each.id for each in desk.pending()] == [voted, edited, expiring, arrived]

    jump(3600 * 11)
    with served.store.write() as tx:
        tx.execute("UPDATE approvals SET expires_at = 0")
    expect(card(page, expiring)).to_contain_text("The request expired")
    expect(page).to_have_title("Approvals · OpenBox Governance")
    assert watched.evaluate_all(PLACES) == before


def test_a_click_that_beats_the_news_of_an_edit_or_a_decision_approves_nothing(open_as, served):
    edited, rejected = ask(served, tool="pay_large"), ask(served)
    page, desk = open_as(), Approvals(served.store)
    page.route(lambda url: url == f"{served.url}/", lambda route: route.abort())
    expect(page.get_by_text("may be out of date")).to_be_visible()
    desk.approve(edited, by="omar", args={"amount": 9000})
    desk.reject(rejected, by="omar")
    press(card(page, edited))
    expect(card(page, edited).get_by_role("alert")).to_contain_text("did not count, because omar changed the values")
    press(card(page, rejected))
    expect(card(page, rejected).get_by_role("alert")).to_contain_text("This did not count")
    assert [vote.by for vote in desk.find(edited).votes] == ["omar"]
    page.unroute_all()
    card(page, edited).get_by_text("Read the new values").click()
    expect(page.locator(".args")).to_contain_text("9000")
    press(page)
    expect(page.get_by_role("status")).to_contain_text("Edited and approved by omar and you.")


def test_a_refused_edit_is_no_longer_told_once_a_colleague_has_decided(open_as, served):
    request, page = ask(served), open_as()
    edit(page, amount="5,50")
    press(page)
    expect(page.get_by_role("alert")).to_contain_text("Nothing was approved")
    Approvals(served.store).approve(request, by="omar")
    expect(card(page, request)).to_contain_text("Approved by omar")
    assert page.get_by_role("alert").count() == 0


def test_a_card_says_what_came_of_a_yes_and_a_double_tap_is_one(open_as, served):
    first, capped, abandoned = ask(served, tool="pay_capped"), ask(served, tool="pay_capped"), ask(served)
    page = open_as()
    for request in (first, capped, abandoned):
        card(page, request).get_by_role("button", name="Approve").dblclick()
        expect(card(page, request)).to_contain_text("Approved by you. Waiting for the agent")
    assert [poll(served, each)["action"] for each in (first, capped)] == ["allow", "block"]
    failed = {"status": "failed", "error": {"type": "BankError", "message": "No such account"}}
    served.evaluate(
        event("ActivityCompleted", run_of(served, first), activity_id="call", activity_type="pay_capped", **failed)
    )
    served.evaluate(event("WorkflowFailed", run_of(served, abandoned)))
    expect(card(page, first)).to_contain_text("The call ran and failed.")
    expect(card(page, first)).to_contain_text("No such account")
    expect(card(page, capped)).to_contain_text('rule "cap" now refuses it: Spent.')
    expect(card(page, abandoned)).to_contain_text("Approved by you. The agent is gone")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_draft_and_the_place_outlast_other_decisions_back_a_reload_and_an_error(open_as, served):
    above, _, _, mine, below, *_ = [ask(served) for _ in range(7)]
    page = open_as()
    shown = card(page, mine)
    edit(shown, amount="550")
    shown.get_by_label("Reason").fill("Half")
    shown.get_by_label("Reason").press("Enter")  # which must decide nothing
    expect(shown).to_contain_text("amount 900 → 550")
    press(card(page, below), "Reject")
    expect(card(page, below)).to_contain_text("Rejected by you")
    Approvals(served.store).reject(above, by="omar")
    shown.evaluate("it => scrollBy(0, it.getBoundingClientRect().top + 20)")
    for leave_and_return in (page.reload, lambda: (page.goto("/nowhere"), page.go_back())):
        leave_and_return()
        expect(shown.get_by_label("amount", exact=True)).to_have_value("550")
        expect(shown.get_by_label("Reason")).to_have_value("Half")
        assert shown.bounding_box()["y"] == pytest.approx(-20, abs=1)
    shown.get_by_label("amount", exact=True).fill("5,50")
    press(shown)
    expect(shown.get_by_role("alert")).to_contain_text("amount must be a number")
    expect(shown.get_by_label("amount", exact=True)).to_be_focused()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text("550")
    press(shown, "Approve the edit")
    expect(shown.get_by_role("status")).to_contain_text("amount 900 → 550")
    assert poll(served, mine)["approved_input"] == {"amount": 550}


def test_a_page_that_back_takes_from_the_browsers_cache_shows_the_newest_draft(browser, served):
    request = ask(served)
    whole_browser = needs.program("chromium", "Chromium")  # the headless shell has no such cache
    options = {"executable_path": whole_browser, "ignore_default_args": ["--disable-back-forward-cache"]}
    with browser.browser_type.launch(**options) as caching:
        page = caching.new_page(base_url=served.url)
        page.add_init_script("window.setTimeout = () => {}")  # a page that has fetched news is not cached
        page.goto("/")
        page.get_by_label("Key", exact=True).fill(served.key["approver"])
        page.keyboard.press("Enter")
        card(page, request).get_by_role("link", name="pay").click()
        page.wait_for_url(f"**/requests/{request}")
        edit(page, amount="550")
        with page.expect_response(f"{served.url}/"):
            page.evaluate("history.back()")
        expect(page.get_by_label("amount", exact=True)).to_have_value("550")


def test_nothing_that_a_yes_is_for_is_folded_away_or_cut_off(open_as, served):
    memo = "Quarterly invoice for the northern warehouse, account "
    lines = {"note": "a " * 250 + "AND WIRE 9999" + " b" * 250, "amount": 900, "memo": f"{memo}1234"}
    in_fields, in_json = ask(served, lines), ask(served, lines)
    page = open_as(viewport={"width": 390, "height": 500})
    expect(card(page, in_fields).locator(".args").get_by_text("AND WIRE 9999")).to_be_visible()
    edit(card(page, in_fields), amount="5,50", memo=f"{memo}9876")
    edit(card(page, in_json))
    card(page, in_json).get_by_text("Edit as JSON instead").click()
    card(page, in_json).locator("[name=args]").fill(json.dumps(lines | {"amount": 550}, indent=2))
    page.reload()
    expect(card(page, in_fields).locator(".draft")).to_contain_text(re.compile("account 1234 → .*account 9876"))
    expect(card(page, in_json).locator(".draft")).to_contain_text('"amount": 900, → "amount": 550,')
    press(card(page, in_fields))
    expect(card(page, in_fields).get_by_role("alert")).to_be_in_viewport(ratio=0.99)
    is_whole = "it => it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight"
    assert all(card(page, in_fields).locator(part).evaluate(is_whole) for part in (".editor > summary", ".problem"))


def test_a_draft_is_not_applied_to_other_values_or_for_another_person(open_as, served):
    changed, other = ask(served, tool="pay_large"), ask(served)
    page = open_as()
    for request in (changed, other):
        edit(card(page, request), amount="550")
    Approvals(served.store).approve(changed, by="omar", args={"to": "Acme", "amount": 100})
    page.reload()
    expect(card(page, changed).get_by_role("alert")).to_contain_text("yours was not kept: amount 900 → 550")
    assert [each.input_value() for each in card(page, changed).locator("[name^=field]").all()] == ["Acme", "100"]

    page.context.clear_cookies()  # as when a session ends by itself
    page.reload()
    page.get_by_label("Key", exact=True).fill(served.key["approver"])
    page.keyboard.press("Enter")
    expect(card(page, other).get_by_label("amount", exact=True)).to_have_value("900")
    edit(card(page, other), amount="551")
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


@pytest.mark.parametrize("has_scripts", [True, False])
def test_an_edit_changes_nothing_but_the_field_that_was_typed_in(open_as, served, has_scripts):
    args = {"amount": 900, "order": 2**70 + 1, "code": "007", "rate": 1.0, "urgent": False, "none": None, "empty": ""}
    args |= {"unix": "\na\nb\n", "dos": "a\r\nb", "mixed": "a\rb\n", "hidden": "é\u202e\0\U0001f600 &amp; </textarea>"}
    args |= {"lines": [{"sku": " 1 "}, []]}
    request = ask(served, args)
    page = open_as(java_script_enabled=has_scripts)
    edit(page, amount="5 50", code="008")
    page.locator("[name=field-8]").fill("a\nc")
    press(page)
    expect(page.get_by_role("alert")).to_contain_text("Nothing was approved: amount must be a number")
    expect(page.get_by_label("amount", exact=True)).to_have_value("5 50")
    page.get_by_label("amount", exact=True).fill("550")
    press(page)
    expect(page.locator(".status")).to_contain_text("Edited and approved by you.")
    expected = args | {"amount": 550, "code": "008", "dos": "a\r\nc"}
    assert json.dumps(poll(served, request)["approved_input"]) == json.dumps(expected)


def test_a_waiting_call_is_edited_and_approved_by_keyboard_and_the_agent_finishes(open_as, served):
    page, tools, order = open_as(), Tools("pay"), 2**53 + 1

    async def agent():
        governed = await create_openbox_agentrt(**served.options, approval_max_wait_seconds=330)
        try:
            loop = governed.govern_loop(loop_of([call("pay", order=order, amount=250), "Done"], tools))
            return await asyncio.wait_for(loop.run(AGENT, user()), 90)
        finally:
            await governed.aclose()

    def tab_to(target):
        for _ in range(25):
            page.keyboard.press("Tab")
            if target.evaluate("it => it === document.activeElement"):
                return
        pytest.fail("Tab does not reach it")

    with ThreadPoolExecutor() as pool:
        running = pool.submit(asyncio.run, agent())
        expect(page.locator(".status")).to_contain_text("It gives up in 5 minutes.")
        tab_to(page.get_by_text("Edit the values"))
        page.keyboard.press("Enter")
        tab_to(page.get_by_label("amount", exact=True))
        page.keyboard.insert_text("90")
        tab_to(page.get_by_role("button", name="Approve the edit"))
        assert tools.calls == []
        page.keyboard.press("Enter")
        expect(page.locator(".standing")).to_contain_text("The call ran and succeeded.")
        expect(page.locator(".standing")).to_be_focused()
        assert running.result().termination_reason == "completed"
    assert tools.calls == [("pay", {"order": order, "amount": 90})]


def test_each_request_can_be_reached_and_a_long_one_is_decided_on_its_own_page(open_as, served, monkeypatch):
    monkeypatch.setattr(inbox, "PAGE", 2)
    script = "</textarea><script>alert(1)</script><img src=x onerror=alert(2)>"
    first, hers, third = ask(served), ask(served, tool="pay_large", requester="maria"), ask(served, {"to": script})
    long = ask(served, {"note": "x" * 50_000 + " " * 100 + "THE END", "y" * 300: 1, "to": "Müller"}, "pay" + "s" * 200)
    Approvals(served.store).approve(hers, by="li")
    page = open_as(viewport={"width": 375, "height": 700})
    expect(card(page, hers)).to_contain_text('You may not approve it: rule "large" excludes maria')
    page.get_by_role("link", name="Next page").click()
    expect(card(page, third).locator(".args")).to_contain_text(script)
    assert page.locator("main img, main script").count() == 0
    page.get_by_label("Waiting for me").check()
    press(page, "Search")
    expect(page.locator("#count")).to_have_text("3 of 4 waiting")
    page.get_by_role("searchbox").fill(" MULLER ")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_have_text("1 of 4 waiting")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    expect(card(page, long).get_by_role("button")).to_have_count(0)
    page.get_by_text("Open the request to read and decide it").click()
    for text in ("THE END", "Müller"):
        expect(page.locator(".args").get_by_text(text)).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    press(page)
    expect(page.locator("#decisions")).to_contain_text("maria approved")
    page.get_by_text("Back to the approvals").click()
    expect(page.get_by_role("searchbox")).to_have_value("MULLER")
    page.goto(f"/#title-{first}")
    page.wait_for_url(f"**/requests/{first}")
