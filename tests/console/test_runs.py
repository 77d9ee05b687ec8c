"""The list of runs and the page of one, in a real browser."""

import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import yaml
from playwright.sync_api import expect

from openbox_governance import Governance
from openbox_governance.server.console.pages import run_link
from tests.audit import stories
from tests.browsing import Visitor
from tests.serving import event, server_thread, tool_start
from tests.web import Web

on_sqlite = pytest.mark.only_on("sqlite", "pages are made above the store")


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    """A server, and the ids of the runs that real agents made through it."""
    home = tmp_path_factory.mktemp("runs")
    (home / "policy.yaml").write_text(yaml.safe_dump({"version": 1, **stories.POLICY}))
    # The agents get a thread, since they may not wait for a person on the browser's event loop.
    with server_thread(str(home / "policy.yaml"), str(home / "store.db")) as served, ThreadPoolExecutor() as pool:
        yield SimpleNamespace(served=served, **pool.submit(run_agents, served).result())


def run_agents(served):
    with Governance(**served.options) as governance, Web() as web:
        stories.halted_on_prompt(governance)
        return {
            "edited": stories.edited(governance, served.store),
            "failed": stories.approved_and_failed(governance, served.store),
            "small": stories.small_results(governance, web),
            "delegated": stories.delegated(governance),
            "mixed": stories.two_customers(governance),
            "leaked": stories.halted_on_result(governance),
        }


def step(page, words):
    return page.locator(".step").filter(has=page.locator(".title", has_text=words))


def total(page, name):
    return page.locator(".stats div", has_text=name).locator("dd")


def test_a_runs_page_says_what_happened(console, told):
    page = console(told.served, "auditor", run_link(told.edited), timezone_id="Asia/Tokyo")
    refund = step(page, "refund")
    expect(refund).to_have_count(1)
    words = " ".join(refund.inner_text().split())
    story = r"Asked for amount 600 .* approved by maria at \S+ \S+ \+09:00 Only the .* 600 → 150 Ran with amount 150"
    assert re.search(story, words) and words.count("by maria") == 1
    expect(refund.get_by_role("link", name="See the request")).to_have_attribute("href", re.compile(r"^/requests/\w+$"))
    expect(step(page, "model")).to_have_count(0)
    expect(total(page, "Model calls")).to_have_text("0")
    expect(page.locator("#about")).to_contain_text("customer42")

    page.goto(run_link(told.failed))
    expect(step(page, "refund").get_by_text("The bank is closed.")).to_be_visible()

    page.goto(run_link(told.small))
    assert step(page, "count").locator("dd").all_inner_texts() == ["0", "false", "[]", '""']
    expect(step(page, "GET")).to_contain_text("HTTP 200")
    expect(step(page, "fetch")).to_contain_text("A-7")

    page.goto("/runs")
    page.get_by_role("row").filter(has_text="Lead").get_by_role("link", name="1 refused").click()
    expect(total(page, "Refused")).to_have_text("1")
    expect(page.locator(".step")).to_contain_text([re.compile("wipe.*Inside sub-agent Cleaner", re.DOTALL)])


def test_filters_forgive_spaces_and_copied_times_and_match_on_one_call(console, told):
    def listed(**typed):
        page.goto("/runs")
        page.get_by_text("Runs with a certain call").click()
        for name, given in typed.items():
            box = page.locator(f"[name={name.rstrip('2')}]").nth(int(name.endswith("2")))
            box.select_option(given) if name in ("status", "verdict", "shadow") else box.fill(given)
        page.get_by_role("button", name="Filter").click()
        page.wait_for_url(re.compile("since="))
        return page.locator("tbody tr").count()

    page = console(told.served, "auditor", "/runs?rule=leak", timezone_id="Europe/Paris")
    copied = page.locator("tbody time").inner_text()
    assert re.search(r" \+0[12]:00$", copied)
    assert listed(since=f" {copied}", until=f"{copied}\t", identity=" agent ", status="terminated", tool="read ") == 1
    assert listed(context="customer=1", verdict="block") == 0
    assert listed(context=" customer = 2", context2="region=south", verdict="block") == 1
    assert listed(rule="trial", shadow="block") == 1
    assert listed(since="last week", rule="trial") == 0
    expect(page.get_by_role("alert")).to_contain_text("'last week' is not a time")
    expect(page.get_by_label("Since")).to_have_value("last week")


def test_a_list_by_rule_leads_to_the_calls_themselves(console, told):
    page = console(told.served, "viewer", "/runs")
    for query, kind in (
        ("rude&verdict=halt", "prompt"),
        ("leak&verdict=halt", "read"),
        ("trial&shadow=block", "lookup"),
    ):
        page.goto(f"/runs?rule={query}&since=1h")
        page.locator("tbody a").first.click()
        expect(page.locator(".step .title").first).to_contain_text(kind)
    expect(page.locator(".step")).to_have_count(1)


def test_a_run_of_2000_calls_is_paged_and_its_refusals_are_a_click_away(console, told):
    stories.write_calls(told.served.store, 2000, wipes=(700, 1500), run_id="long")
    page = console(told.served, "auditor", "/runs")
    assert len(page.goto(run_link("long")).body()) < 500_000
    expect(page.locator("#views")).to_contain_text("Steps 1 to 100 of 2,000")
    page.get_by_role("link", name="Next refusal").first.click()
    expect(page.locator(".step").first).to_contain_text(re.compile("wipe.*700", re.DOTALL))
    page.get_by_role("link", name="Refused 2").click()
    page.get_by_role("link", name="See it in the whole run").nth(1).click()
    expect(page.locator(".step:target")).to_contain_text("1500")
    expect(page.locator(".step:target")).to_be_in_viewport()
    page.get_by_role("link", name="Latest").first.click()
    expect(page.locator(".step").last).to_contain_text("1999")


@on_sqlite
def test_the_timeline_goes_on_after_a_click_and_a_stop_shows_at_once(console, serving):
    served = serving(stories.POLICY)
    served.evaluate(tool_start("first", {"note": "word " * 300}, activity_id="a"))
    served.evaluate(tool_start("second", activity_id="b"))
    page, onlooker = (console(served, role, run_link("run")) for role in ("approver", "auditor"))
    page.get_by_label("Reason for stopping").fill("It is looping.")
    page.get_by_text("more characters").click()
    span = {"span_id": "s", "stage": "started", "hook_type": "db_query", "name": "SELECT", "db_statement": "SELECT 1"}
    served.evaluate(tool_start("first", activity_id="a", hook_trigger=True, spans=[span]))
    served.evaluate(event("ActivityCompleted", activity_id="a", activity_type="first", activity_output="found"))
    expect(page.locator(".step .title strong")).to_have_text(["first", "SELECT", "second"])
    expect(step(page, "first")).to_contain_text("found")
    expect(page.locator("details[open] summary")).to_be_focused()

    page.get_by_role("button", name="Stop this run").click()
    for each in (page, onlooker):
        expect(each.get_by_role("status")).to_contain_text(re.compile("approver asked to stop.*looping", re.DOTALL))
        expect(each.get_by_role("heading", level=1)).to_contain_text("stopping")
    expect(page.get_by_role("button", name="Stop this run")).to_have_count(0)
    assert served.evaluate(tool_start("third", activity_id="c")).json()["verdict"] == "halt"


@on_sqlite
def test_a_broken_chain_warns_at_its_record_and_a_damaged_one_hides_no_other(console, serving):
    served = serving(stories.POLICY)
    stories.write_calls(served.store, 150)
    stories.write_calls(served.store, 1, run_id="other")
    with served.store.write() as tx:
        tx.execute("UPDATE records SET body = '{' WHERE event_key = 'start call-120' OR run_id = 'other'")
    page = console(served, "auditor", run_link("run"))
    expect(page.get_by_role("status")).to_contain_text("This run's record cannot be trusted.")
    page.get_by_role("link", name="Go to that record").click()
    expect(page.locator(".step:target")).to_contain_text(re.compile("chain breaks here.*is damaged", re.DOTALL))
    expect(page.locator(".step")).to_have_count(30)
    page.goto("/runs")
    expect(page.locator("tbody tr")).to_have_count(2)
    words = Visitor(served, "auditor").read(run_link("other"))
    assert "The audit chain is not verified" in words and "is damaged" in words
