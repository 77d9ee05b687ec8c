"""What holds for every page: what each role sees, how large a page gets, and that a fault gives a page too."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from openbox_governance.approvals import Approvals
from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.freezes import Freezes
from openbox_governance.protocol.reading import read_event
from openbox_governance.store.runs import owner_of
from tests.browsing import Visitor, links, main_of
from tests.serving import event, tool_start

MENU = ["/", "/history", "/grants", "/runs", "/overview", "/agents", "/policy"]
POLICY = {
    "default": "allow",
    "redact": [{"find": ["email"], "in": ["record"]}],
    "rules": [
        {"id": "ask", "tool": "pay", "verdict": "require_approval", "reason": "secret-rule"},
        {"id": "broken", "tool": "count", "when": "int(args.text) > 1", "verdict": "block"},
        {"id": "list", "tool": "mail", "when": 'args.to == "secret-policy"', "verdict": "block"},
    ],
}
on_sqlite = pytest.mark.only_on("sqlite", "pages are made above the store")


def crawl(visitor, most_of_a_kind):
    """Each page that the menu leads to, by its address."""
    pages, to_visit = {}, list(MENU)
    while to_visit:
        address = to_visit.pop(0).partition("#")[0]
        if address not in pages and sum(kind_of(each) == kind_of(address) for each in pages) < most_of_a_kind:
            pages[address] = reply = visitor.get(address, accept="text/html")
            assert reply.status_code in (200, 303), address
            to_visit += [
                link for link in links(reply, "/") if f'action="{link}"' not in reply.text.replace("&amp;", "&")
            ]
    return pages


def kind_of(address):
    parts = urlsplit(address)
    return re.sub("[0-9a-f]{8,}", "", parts.path), re.sub("=[^&]*", "", parts.query)


def result(name, activity_id, run_id="run", **fields):
    return event("ActivityCompleted", run_id, activity_id=activity_id, activity_type=name, **fields)


def write_secrets(served):
    """A different secret goes into each place where an agent, its user or an approver can write."""
    about = {"context": {"session_id": "secret-session", "customer": "secret-context"}, "gates_again": "after_edit"}
    approvals = Approvals(served.store)

    def ask(activity_id, args):
        served.evaluate(tool_start("pay", args, activity_id=activity_id, metadata=about | {"prompt": "secret-prompt"}))
        return approvals.pending()[-1].id

    span = {"span_id": "1", "stage": "started", "hook_type": "http_request", "name": "GET https://x.test/secret-url"}
    span |= {"http_method": "GET", "http_url": "https://x.test/secret-url"}
    for sent in (
        event("SignalReceived", signal_name="user_prompt", signal_args=["secret-prompt"], metadata=about),
        tool_start("find", {"name": "secret-argument"}, activity_id="a", metadata=about),
        tool_start("find", activity_id="a", hook_trigger=True, spans=[span]),
        result("find", "a", status="completed", activity_output="secret-result"),
        tool_start("find", activity_id="b"),
        result("find", "b", status="failed", error={"type": "Error", "message": "secret-error"}),
        tool_start("count", {"text": "secret-cause"}, activity_id="c"),
        tool_start("find", {"name": "secret-child"}, "child", metadata={"parent_run_id": "run"}),
        tool_start("find", run_id="stopped"),
    ):
        assert served.evaluate(sent).is_success
    approvals.approve(ask("d", {"to": "a"}), by="maria", reason="secret-yes", args={"to": "secret-edit"})
    approvals.approve(ask("e", {"to": "secret-grant"}), by="maria", grant="call")
    approvals.reject(ask("f", {"to": "b"}), by="maria", reason="secret-no")
    ask("g", {"to": "secret-waiting", "mail": "ada@example.com"})
    approvals.cancel("stopped", by="maria", reason="secret-stop")
    Freezes(served.store).add(by="maria", context={"customer": "secret-frozen"}, reason="secret-freeze")


@on_sqlite
def test_a_viewer_sees_no_content_and_an_auditor_sees_the_record_with_its_masks(serving):
    served = serving(POLICY)
    write_secrets(served)
    pages = {role: crawl(Visitor(served, role), 8) for role in ("approver", "auditor", "viewer")}
    seen = {role: set(re.findall(r"secret-[a-z]+|ada@", "".join(map(main_of, pages[role].values())))) for role in pages}
    assert seen["viewer"] == set()
    assert {kind_of(address)[0] for address in pages["viewer"]} >= {*MENU, "/requests/", "/runs/timeline"}
    places = "prompt context argument url result error cause child yes edit grant no waiting stop freeze policy"
    assert seen["auditor"] >= {f"secret-{place}" for place in places.split()}
    assert "secret-waiting" in pages["auditor"]["/"].text
    assert ("ada@" in seen["auditor"], "ada@" in seen["approver"]) == (False, True)


@on_sqlite
def test_no_page_reaches_500_kb_with_10000_requests_and_a_run_of_2000_calls(serving):
    served = serving(POLICY)
    engine, long = Engine(LivePolicy(POLICY), served.store), "<é>" * 10_000

    def args(number):
        return {"amount": number} | ({f"note_{n}": long for n in range(4)} if number < 60 else {"note": long[:200]})

    asks = {"gates_again": "after_edit"}
    sent = [tool_start("pay", args(n), f"waits-{n // 10}", f"call-{n}", metadata=asks) for n in range(10_000)]
    for n in range(2000):
        ended = result("find", f"call-{n}", status="completed", activity_output=args(n))
        sent += [tool_start("find", args(n), activity_id=f"call-{n}"), ended]
    engine.evaluate_all([(read_event(each), owner_of("agent")) for each in sent])
    pages = crawl(Visitor(served, "approver"), 3)
    assert "10,000" in pages["/"].text and "/runs/timeline?id=run" in pages
    # A request's own page holds all that is to be approved, so it is as large as that.
    sizes = {address: len(page.content) for address, page in pages.items() if not address.startswith("/requests/")}
    assert {address: size for address, size in sizes.items() if size >= 500_000} == {}


@on_sqlite
def test_a_wrong_address_gives_a_page_with_the_menu(console, serving):
    served = serving()
    page = console(served, "viewer")
    for address in ("/nowhere", "/requests/none", "/runs/timeline?id=none", "/runs/", "/sign-out", "/api/v1/nothing"):
        assert page.goto(address).status in (404, 405)
        expect(page.get_by_role("alert")).to_be_visible()
        expect(page.get_by_role("link", name="Runs", exact=True)).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    page.goto("/nowhere")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert served.get("/nowhere", headers={"accept": "text/html"}).json()["code"] == "not_found"


@on_sqlite
def test_a_store_that_is_down_gives_a_page_and_an_open_page_says_so_until_it_is_back(console, serving, tmp_path):
    file = tmp_path / "store.db"
    served = serving(address=str(file))
    inbox, other = console(served), console(served, "auditor")
    file.rename(tmp_path / "away.db")
    expect(inbox.get_by_role("alert")).to_contain_text("The store is not available")
    for address in MENU:
        assert other.goto(address).status == 503
        expect(other.get_by_role("heading", name="The store is not answering")).to_be_visible()
        assert str(tmp_path) not in other.content()
    (tmp_path / "away.db").rename(file)
    expect(inbox.get_by_role("alert")).to_be_hidden()
