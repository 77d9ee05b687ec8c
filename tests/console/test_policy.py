"""The page of the policy."""

import random
import re
from dataclasses import replace

from playwright.sync_api import expect

from openbox_governance.server.console import listings
from openbox_governance.store import policy_states
from openbox_governance.store.clock import now
from tests.browsing import Visitor, links
from tests.console.calls import DAMAGE, damage, on_sqlite
from tests.serving import server_thread, until

BASE = """groups: {finance: [maria, omar]}
budgets: {tokens: 50000}
rules:
  - id: large
    tool: pay
    when: args.amount > 5000
    verdict: require_approval
    approvers: {from: finance, count: 2}
  - {id: cap, tool: pay, limit: {sum: args.amount, per: context.customer, window: 24h, max: 20000}, verdict: block}
"""


def rewrite(file, text):
    file.with_suffix(".new").write_text(text)
    file.with_suffix(".new").replace(file)


@on_sqlite
def test_the_policy_is_shown_with_its_history_its_changes_and_a_failed_reload(console, store_address, tmp_path):
    base, own = tmp_path / "base.yaml", tmp_path / "own.yaml"
    base.write_text(BASE)
    own.write_text("rules: [{id: no-mail, tool: mail, verdict: block, mode: shadow}]")
    with server_thread(str(base), store_address, {"agent": str(own)}) as served:
        page = console(served, "auditor", "/policy")
        expect(page.get_by_role("row", name="large")).to_contain_text("2 people from finance")
        cap = "the sum of args.amount for each context.customer would pass 20,000 within 1d"
        expect(page.get_by_role("row", name="cap")).to_contain_text(cap)
        page.get_by_label("Policy file").select_option("agent")
        page.get_by_role("button", name="Show").click()
        expect(page.get_by_role("link", name="no-mail")).to_have_attribute("href", "/runs?rule=agent%2Fno-mail")
        viewer = Visitor(served, "viewer")
        rewrite(base, BASE.replace("5000\n", "900\n"))
        until(lambda: viewer.read("/policy?view=history").count("loaded") > 2)
        rewrite(base, BASE.replace("block", "blokk"))
        until(lambda: "A change was not loaded" in viewer.read("/policy"))
        assert not re.search("blokk|args.amount", viewer.read("/policy") + viewer.read("/policy?view=history"))
        assert {viewer.get(f"/policy?view={view}").status_code for view in ("text", "changes")} == {403}
        page.goto("/policy?view=history")
        expect(page.get_by_role("alert")).to_contain_text('cannot be "blokk"')
        expect(page.locator("tbody .tag")).to_contain_text(["not loaded", "loaded"])
        page.locator("tbody").get_by_role("link", name="What changed").click()
        expect(page.locator("del")).to_have_text("when: args.amount > 5000")
        expect(page.locator("ins")).to_have_text("when: args.amount > 900")
        page.locator("p", has_text="A line with +").get_by_role("link").first.click()
        expect(page.get_by_text("not in force here")).to_be_visible()
        expect(page.get_by_role("row", name="large")).to_contain_text("args.amount > 5000")
        for body in DAMAGE:
            damage(served, "verdict = 'failed'", body)
            assert "1 record of a change cannot be read" in viewer.read("/policy?view=history")


def test_replicas_that_disagree_or_did_not_reload_are_named(serving):
    served = serving(BASE)
    auditor = Visitor(served, "auditor")

    def reported():
        with served.store.read() as tx:
            return policy_states.replicas_seen_after(tx, 0)

    other = replace(until(reported)[0], id="a", name="east", since=now() - 10**8)
    with served.store.write() as tx:
        policy_states.report(tx, other)
        policy_states.report(tx, replace(other, id="b", name="west", digests={"": "f" * 64}, faults=["line 3 is bad"]))
    words = auditor.read("/policy?view=history")
    assert "different policies in force" in words and "west has ffffffffffff" in words and "line 3 is bad" in words
    assert "line 3" not in Visitor(served, "viewer").read("/policy")
    wrong = ("digest=ffff", "digest=%00", "for=nobody", "view=x", "after=-1")
    assert [auditor.get(f"/policy?{query}").status_code for query in wrong] == [404, 404, 404, 400, 400]


@on_sqlite
def test_a_large_policy_is_paged(serving):
    rules = "".join(f"  - {{id: r{number}, verdict: block, reason: '{'<' * 3000}'}}\n" for number in range(100))
    auditor = Visitor(serving(f"rules:\n{rules}"), "auditor")
    for view in ("rules", "text"):
        address, seen = [f"/policy?view={view}"], []
        while address:
            reply = auditor.get(address[0])
            assert len(reply.content) < 500_000
            seen += re.findall(r"(?:<strong>|id: )r(\d+)", reply.text)
            address = links(reply, r"/policy\?view=\w+&amp;after=")
        assert seen == [str(number) for number in range(100)]


def test_the_changes_turn_the_old_text_into_the_new(monkeypatch):
    draw = random.Random(19)
    for _ in range(300):
        monkeypatch.setattr(listings, "_MOST_COMPARED", draw.choice([3, 100]))
        old = draw.choices("abcdef", k=draw.randint(1, 30))
        new = [each for line in old for each in draw.choices([[line], [], [line, "z"]], [12, 1, 1])[0]] or ["z"]
        changes = list(listings.changes_between("\r\n".join(old), "\n".join(new) + "\n"))
        removed = {line.number for line in changes if line.change == "removed"}
        rebuilt = [line for number, line in enumerate(old, 1) if number not in removed]
        for line in (line for line in changes if line.change == "added"):
            rebuilt.insert(line.number - 1, line.text)
        assert rebuilt == new
        assert bool(changes) == (old != new)
