"""The inbox's forms, search and warnings, over plain HTTP."""

import html
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from openbox_governance import Governance
from openbox_governance.approvals import Approvals
from openbox_governance.server.console import edits, inbox
from openbox_governance.store import leases, schema
from tests.browsing import Visitor, links, main_of
from tests.console.asking import POLICY, ask, cards_in, poll, problem_in, run_of
from tests.serving import event, until

on_sqlite = pytest.mark.only_on("sqlite", "forms are read above the store")


@pytest.fixture
def served(serving):
    return serving(POLICY)


def signed_in(served, name="maria"):
    return Visitor(served, served.new_key(name, "approver"))


def rows(served, table):
    with served.store.read() as tx:
        return tx.execute(f"SELECT * FROM {table}").fetchall()


def test_requests_are_searched_filtered_and_paged_and_nothing_of_them_outlasts_the_wait(served, monkeypatch):
    monkeypatch.setattr(inbox, "PAGE", 2)
    maria, desk = signed_in(served), Approvals(served.store)
    plain, odd = ask(served, {"to": "Zoë Müller", "mail": "ada@example.com"}), ask(served, {"to": ["50%_!\0"]})
    large, voted, hers = (ask(served, tool="pay_large", requester=name) for name in ("sam", "sam", "maria"))
    desk.approve(voted, by="maria")

    def found(query, visitor=maria):
        page = visitor.get(f"/?{query}")
        following = re.search(r'rel="next" href="/\?([^"]*)', page.text)
        return cards_in(page) + (found(html.unescape(following[1]), visitor) if following else [])

    assert found("") == found("identity=+agent+") == found("rule=ask") == [plain, odd, large, voted, hers]
    assert found("q=muller+ZOE") == found(f"q={plain}") == found("q=ada@") == [plain]
    assert found("q=%25") == found("q=0%25_!") == [odd]
    assert found("rule=large") == found("tool=pay_large") == [large, voted, hers]
    assert found("rule=larg") == found("rule=LARGE") == found("identity=%00") == found("q=" + "a+" * 11) == []
    # Her yes on her own request counts for the rule that lets anyone approve.
    assert found("mine=1") == [plain, odd, large, hers]
    desk.approve(hers, by="li")
    assert (found("mine=1&rule=large"), found("mine=1", signed_in(served, "sam"))) == ([large], [plain, odd, large])
    desk.approve(voted, by="li", args={"amount": 77123}, revision=0)
    assert found("mine=1&q=77123") == [voted]
    for role in ("auditor", "viewer"):
        reader = Visitor(served, role)
        assert (found("q=ada@", reader), found("q=pay_l", reader)) == ([], [large, voted, hers])
    assert "That page is gone" in maria.read("/?after=0a")
    for request in desk.pending():
        served.evaluate(event("WorkflowFailed", request.run_id))
    assert rows(served, "waiting_requests") == []


def test_a_request_from_before_the_upgrade_is_found_like_any_other(served):
    request, maria = ask(served, {"note": "x" * 9000, "to": "Müller"}, "pay_large"), signed_in(served)
    [step] = [each for each in schema.STEPS if "waiting_requests" in each.sql]
    with served.store.write() as tx:
        for statement in ["DROP TABLE waiting_requests", "DROP TABLE approval_polls", *step.sql.split(";\n")]:
            tx.execute(statement.format(compact=""))
    for query in ("q=muller+pay_large&mine=1", "rule=ask", "rule=large"):
        assert cards_in(maria.get(f"/?{query}")) == [request]
    assert cards_in(maria.get("/?q=activity")) == []


@on_sqlite
def test_every_rule_that_asked_and_its_votes_outlast_the_run(served):
    request, unanswered = (ask(served, tool="pay_large") for _ in range(2))
    for name in ("noor", "maria", "omar"):
        Approvals(served.store).approve(request, by=name)
    for each in (request, unanswered):
        served.evaluate(event("WorkflowFailed", run_of(served, each)))
    viewer = Visitor(served, "viewer")
    words = viewer.read(f"/requests/{request}")
    assert "ask Approved by noor, maria, omar" in words and "large Approved by maria, omar" in words
    assert "2 rules asked" in viewer.read(f"/requests/{unanswered}")


@on_sqlite
def test_one_person_who_is_asked_again_is_not_told_as_two(served, serving):
    first, maria = ask(served), signed_in(served)
    maria.post(f"/approvals/{first}/approve")
    poll(serving(POLICY | {"rules": [*POLICY["rules"], POLICY["rules"][0] | {"id": "new"}]}), first)
    [second] = Approvals(served.store).pending()
    assert "Approved by you. " in maria.read(maria.post(f"/approvals/{second.id}/approve").headers["location"])


@on_sqlite
def test_a_yes_that_a_colleague_overturned_is_not_said_to_stand(served):
    request, maria = ask(served, tool="pay_large"), signed_in(served)
    maria.post(f"/approvals/{request}/approve")
    Approvals(served.store).reject(request, by="omar")
    late = maria.post(f"/approvals/{request}/approve", **{"field-0": "550"})
    assert problem_in(late) == "This did not count. The request was no longer waiting."


@on_sqlite
def test_someone_whom_a_new_policy_has_put_in_the_group_can_decide_a_paused_request(served, serving):
    request = ask(served, tool="pay_large", gates_again="always")
    Approvals(served.store).approve(request, by="maria")
    key = served.new_key("noor", "approver")
    assert cards_in(Visitor(served, key).get("/?mine=1")) == []
    assert "needs someone from finance" in Visitor(served, key).read("/")
    reloaded = serving(POLICY | {"groups": {"finance": ["maria", "noor"]}})
    assert cards_in(Visitor(reloaded, key).get("/?mine=1")) == [request]
    assert cards_in(signed_in(reloaded).get("/?mine=1")) == []


def test_any_replica_warns_of_an_agent_that_stopped_polling_and_most_polls_write_nothing(served, serving, jump):
    quick, slow = ask(served, poll_interval_ms=2000, max_wait_ms=300_000), ask(served, poll_interval_ms=120_000)
    paused, maria = ask(served, gates_again="always", max_wait_ms=1), signed_in(serving(POLICY))
    held = ask(served, gates_again="always", waits=True, poll_interval_ms=120_000)

    def status(request):
        return maria.read(f"/requests/{request}")

    poll(served, quick)
    assert rows(served, "approval_polls") == []
    jump(60)
    assert "stopped asking" in status(quick)
    assert "The agent is waiting" in status(slow) and "The run is paused" in status(paused)
    assert "The agent is waiting" in status(held)
    poll(served, quick)
    noted = rows(served, "approval_polls")
    jump(62)
    poll(served, quick)
    assert "It gives up" in status(quick) and rows(served, "approval_polls") == noted != []
    jump(301)
    assert "time to wait is over" in status(quick)
    assert "has not picked it up" in maria.read(maria.post(f"/approvals/{quick}/approve").headers["location"])
    poll(served, quick)
    assert rows(served, "approval_polls") == []
    assert "max_wait_ms" not in json.dumps(served.get(f"/api/v1/runs/{run_of(served, quick)}").json())


@on_sqlite
def test_an_embedded_agent_shows_its_own_wait_and_its_death(served, store_address, monkeypatch):
    maria, desk = signed_in(served), Approvals(served.store)
    with Governance(policy={"version": 1, **POLICY}, store=store_address, approval_max_wait_seconds=90) as governance:

        @governance.tool
        def pay(amount):
            return amount

        with ThreadPoolExecutor() as pool:
            paying = pool.submit(pay, 900)
            [request] = until(desk.pending)
            try:
                assert "It gives up" in maria.read("/")
                with monkeypatch.context() as patch:
                    patch.setattr(leases, "is_alive", lambda _: False)
                    assert "The agent's process has ended." in maria.read("/")
            finally:
                desk.approve(request.id, by="li")
            assert paying.result() == 900


def test_the_same_form_twice_is_one_success_and_another_is_none(served):
    maria, omar = signed_in(served), signed_in(served, "omar")
    for tool, decision, form in [
        ("pay", "reject", {"reason": "No"}),
        ("pay_large", "approve", {"field-0": "550"}),
        ("pay", "approve", {"field-0": "550", "grant": "call-hour"}),
    ]:
        request = ask(served, tool=tool)
        path = f"/approvals/{request}/{decision}"
        with ThreadPoolExecutor() as pool:
            taps = [pool.submit(maria.post, path, **form) for _ in range(3)]
        assert {tap.result().headers.get("location") for tap in taps} == {f"/requests/{request}"}
        for other in ({"field-0": "560"}, {"field-0": "900"}, {"reason": "Other"}):
            again = maria.post(path, **form | other)
            assert again.status_code == 409 and "This did not count" in problem_in(again)
        assert omar.post(path, **form).status_code == 409
        served.evaluate(event("WorkflowFailed", run_of(served, request)))
        assert maria.post(path, **form).status_code == 303
        assert len(Approvals(served.store).read(request).decisions) == 1
    assert len(Approvals(served.store).grants()) == 1

    path = f"/approvals/{(request := ask(served, tool='pay_large'))}/approve"
    assert maria.post(path).is_redirect and omar.post(path, **{"field-0": "1"}).is_redirect
    voided = maria.post(path)
    assert voided.status_code == 409 and "omar changed the values" in problem_in(voided)
    assert 'value="1"' in maria.post(path, **{"field-0": "2"}).text


@on_sqlite
def test_a_faulty_form_approves_nothing_and_keeps_what_was_typed(served):
    request, maria = ask(served), signed_in(served)
    faulty = [{"args": text} for text in ("", "{", "[1]")] + [{"grant": "everything"}, {"revision": "x"}]
    for form in [*faulty, {"args": '{"amount": 1}', "field-0": "2"}]:
        refused = maria.post(f"/approvals/{request}/approve", reason="Typed", back="//other.test", **form)
        assert refused.status_code == 400 and 'value="Typed"' in refused.text and "other.test" not in refused.text
    done = maria.post(f"/approvals/{request}/approve", args='{"amount": 1, "new": true}', back="/?q=a", by="another")
    words = maria.read(done.headers["location"])
    assert "amount 900 → 1 new nothing → true" in words and "maria edited and approved" in words
    assert "/?q=a" in links(maria.get(done.headers["location"]), "/")


@on_sqlite
def test_a_refresh_sends_only_what_is_new_and_an_erased_request_keeps_its_place(served):
    old, maria = ask(served, {"note": "earlier note"}), signed_in(served)
    shown = " ".join(map(":".join, re.findall(r'id="([^"]+)" data-version="(\w+)"', maria.get("/").text)))
    ask(served, {"note": "newer"})
    fresh = main_of(maria.get("/", **{"x-shown": f"{shown} status-0a-0:x"}))
    assert f"request-{old}" in fresh and "earlier note" not in fresh and "newer" in fresh
    assert fresh.count("The agent is waiting") == fresh.count("has been erased") == 1


@on_sqlite
@pytest.mark.parametrize("filler", ['"', "\u202e"])
def test_the_fullest_inbox_is_under_500_kb(served, filler):
    def cost(size):
        return {f"{filler}{n}": filler * size for n in range(16)}

    size = max(n for n in range(200) if len(html.escape(edits.as_json(cost(n), 2)).encode()) < 2300)
    for _ in range(inbox.PAGE + 1):
        ask(served, cost(size), "pay_large", filler * 5000, prompt=filler * 5000)
    page = signed_in(served).get("/")
    assert page.text.count('class="decision"') == inbox.PAGE and len(page.content) < 500_000


@pytest.mark.parametrize(
    ("before", "typed", "after"),
    [
        *[(900, " 550 ", 550), (900, "550.0", 550), (900, "5.25", 5.25), (1.5, "2", 2.0), (1, str(10**30), 10**30)],
        *[("007", "8", "8"), (True, "false", False), (None, '{"a": 1}', {"a": 1}), ("\t", '"\\t\\u00e9"', "\té")],
    ],
)
def test_a_field_keeps_its_type(before, typed, after):
    assert json.dumps(edits.edited({"x": before}, {"field-0": typed})) == json.dumps({"x": after})


@pytest.mark.parametrize(
    ("before", "typed"),
    [(900, text) for text in ("", "1,000", "1.000", "$5", "055", "NaN", "\u0665", "1_0", "0.1234567890123456789")]
    + [(1.5, "1e999"), (1.5, str(2**53 + 1)), (True, "1"), (None, "text"), (None, "1, 2"), (None, ""), ("\t", "5")],
)
def test_a_mistyped_field_is_named(before, typed):
    with pytest.raises(edits.Mistyped, match=r"^lines\[0\]\.x "):
        edits.edited({"lines": [{"x": before}]}, {"field-0": typed})


def test_untouched_fields_are_never_an_edit():
    draw = random.Random(19)

    def value(depth):
        text = "".join(draw.choices(["a", "é", "\n", "\r", "\r\n", " ", "\0", "\ud83d", "\u2028", '"', "\\"], k=3))
        simple = [text, text, draw.getrandbits(90), draw.random() * 10.0 ** draw.randint(-30, 30), -0.0, True, None]
        nested = [{text: value(depth - 1)}, [value(depth - 1) for _ in range(draw.randint(0, 2))]] if depth else []
        return draw.choice(simple + nested)

    for _ in range(300):
        args = {name: value(2) for name in "abc"}
        posted = {field.name: field.text.replace("\n", "\r\n") for field in edits.fields_of(args)}
        assert edits.edited(args, posted) is None
        assert json.dumps(json.loads(edits.as_json(args, 2).encode())) == json.dumps(args)
