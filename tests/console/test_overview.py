"""The overview: rules over time, and the audit chain."""

import html
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

from openbox_governance import Governance
from openbox_governance.approvals import Approvals
from openbox_governance.audit import rule_counts
from openbox_governance.audit.rule_counts import count_rules
from openbox_governance.server import upkeep
from tests.audit.stories import edited
from tests.browsing import Visitor, links
from tests.console.calls import POLICY, ask, call, damage, on_sqlite
from tests.serving import event, until


def step_in(served):
    """Each way for a rule to step in, among plain allows and the answers that repeat a halt."""
    for number, tool in enumerate(["wipe", "refund", "wipe", "export", "wipe", "export", *["read"] * 5]):
        call(served, tool, {"shadow": {"verdict": "halt", "rule_id": "made-up"}}, activity_id=str(number))
    served.evaluate(event("SignalReceived", "prompted", signal_name="user_prompt", signal_args=["attack"]))
    call(served, "fetch", run_id="fetched")
    served.evaluate(event("ActivityCompleted", "fetched", activity_id="call", activity_type="fetch", activity_output=1))
    for run_id in ("prompted", "fetched"):
        assert call(served, "read", run_id=run_id, activity_id="later") == "halt"
        served.evaluate(event("WorkflowFailed", run_id))


@on_sqlite
def test_the_chart_has_halts_and_shadow_verdicts_and_no_allows_and_links_to_the_calls(console, serving):
    served = serving(POLICY)
    page = console(served, "auditor", "/overview")
    expect(page.get_by_text("No rule has asked, blocked or halted")).to_be_visible()
    step_in(served)
    page.get_by_role("link", name="7 days").click()
    said = ["never blocked 3", "trial would block 2", "ask asked 1", "bad-prompt halted 1", "bad-result halted 1"]
    expect(page.locator("tbody tr")).to_have_text([re.compile(rf"^\s*{row}\s".replace(" ", r"\s+")) for row in said])
    shadow = page.get_by_role("link", name="trial")
    expect(shadow).to_have_attribute("href", re.compile(r"^/runs\?rule=trial&shadow=block&since="))
    page.get_by_role("row", name="bad-result").locator("svg a").click()
    expect(page).to_have_url(re.compile(r"/runs\?rule=bad-result&verdict=halt&since=.*&until="))
    runs = page.locator("main a[href^='/runs/timeline']")
    expect(runs.first).to_have_attribute("href", re.compile("id=fetched"))


def test_each_verdict_is_counted_once_in_the_step_of_its_time(serving, jump, monkeypatch):
    served = serving(POLICY)
    for hours, run_id in ((-30, "too old"), (-2, "earlier")):
        jump(hours * 3600)
        call(served, "wipe", run_id=run_id)
    jump(0)
    step_in(served)
    monkeypatch.setattr(rule_counts, "_AT_ONCE", 2)
    counted = count_rules(served.store, 3600, 24)
    assert {tuple(series): sum(counts) for series, counts in counted.counts.items()} == {
        ("never", "block", False): 4,
        ("trial", "block", True): 2,
        ("ask", "require_approval", False): 1,
        ("bad-prompt", "halt", False): 1,
        ("bad-result", "halt", False): 1,
    }
    assert (sum(counted.counts["never", "block", False][:-2]), counted.cut_at) == (1, None)


@on_sqlite
@pytest.mark.parametrize(("bound", "value"), [("MOST_RECORDS", 2), ("MOST_SECONDS", -1)])
def test_a_count_that_a_bound_cuts_short_says_so(serving, monkeypatch, bound, value):
    served = serving(POLICY)
    for number in range(3):
        call(served, "wipe", activity_id=str(number))
    viewer = Visitor(served, "viewer")
    assert "only go back to" not in viewer.read("/overview")
    monkeypatch.setattr(rule_counts, "_AT_ONCE", 2)
    monkeypatch.setattr(rule_counts, bound, value)
    assert re.search("only go back to .* never blocked 2", viewer.read("/overview"))


@on_sqlite
def test_a_broken_chain_links_to_its_run(console, serving):
    served = serving(POLICY)
    call(served, "wipe", run_id="sound")
    call(served, "export", run_id="harmed")
    page = console(served, "auditor", "/overview")
    expect(page.get_by_role("status")).to_contain_text("records verified")
    damage(served, "run_id = 'harmed'", "substr(body, 2)")
    page.get_by_role("button", name="Verify again").click()
    expect(page.get_by_role("link", name="Open the run")).to_have_attribute("href", "/runs/timeline?id=harmed")
    expect(page.get_by_text("a shadow verdict may be missing")).to_be_visible()
    expect(page.get_by_role("link", name="never")).to_be_visible()


@pytest.mark.parametrize("harm", ["edit", "lost tail", "unreadable"])
def test_a_broken_chain_is_shown_as_broken(serving, monkeypatch, harm):
    served = serving(POLICY)
    approver = Visitor(served, "approver")
    call(served, "read")
    call(served, "wipe", activity_id="second")
    until(lambda: re.search(r"whole \d+ records verified", approver.read("/overview")))
    if harm == "unreadable":
        monkeypatch.setattr(upkeep, "verify", lambda *_: 1 / 0)
    else:
        with served.store.write() as tx:
            change = "UPDATE records SET verdict = 'allow'" if harm == "edit" else "DELETE FROM records"
            tx.execute(f"{change} WHERE verdict = 'block'")
    approver.post("/overview")
    until(lambda: "being verified" not in approver.read("/overview"))
    assert "not verified" in approver.read("/overview")
    assert bool(links(approver.get("/overview"), "/runs/timeline")) == (harm == "edit")


def test_each_bar_leads_to_the_calls_that_it_counts_and_no_others(serving, jump):
    cap = {"id": "cap", "tool": "refund", "limit": {"sum": "args.amount", "window": "24h", "max": 1000}}
    trial = {"id": "refund-trial", "tool": "refund", "verdict": "block", "mode": "shadow"}
    served = serving(POLICY | {"rules": [*POLICY["rules"], cap | {"verdict": "block"}, trial]})
    approvals, auditor = Approvals(served.store), Visitor(served, "auditor")
    for hours, run_id in ((-30, "too old"), (-3, "early"), (0, "late")):
        jump(hours * 3600)
        served.evaluate(event("SignalReceived", run_id, signal_name="user_prompt", signal_args=["attack"]))
        call(served, "read", run_id=f"{run_id}, stopped")
    for run_id in ("too old", "early", "late"):
        approvals.cancel(f"{run_id}, stopped", by="maria")
        for each in (run_id, f"{run_id}, stopped"):
            assert call(served, "read", run_id=each, activity_id="echo") == "halt"
    with Governance(**served.options) as governance, ThreadPoolExecutor() as thread:
        thread.submit(edited, governance, served.store).result()  # this one may have the browser's event loop
    for request in [ask(served, "refund", {"amount": 600}, run_id) for run_id in ("paid", "capped")]:
        approvals.approve(request, by="omar")
    assert [served.poll(run_id, "call").json()["action"] for run_id in ("paid", "capped")] == ["allow", "block"]
    bars = re.findall(r'href="([^"]*)" tabindex="-1"><title>(\d+) ', auditor.get("/overview").text)
    totals = Counter()
    for link, count in bars:
        found = [run for run in links(auditor.get(html.unescape(link)), "/runs/timeline") if "show=" not in run]
        assert [auditor.get(run).text.count('class="step ') for run in found] == [1] * int(count), link
        totals[html.unescape(unquote(link)).partition("&since")[0].removeprefix("/runs?rule=")] += int(count)
    assert totals == {
        "bad-prompt&verdict=halt": 2,
        "(none)&verdict=halt": 3,
        "ask&verdict=require_approval": 3,
        "ask&verdict=overruled": 1,
        "refund-trial&shadow=block": 3,
    }
