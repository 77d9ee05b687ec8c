"""The pages of runs over plain HTTP, as a browser without scripts would use them."""

import re

import pytest

from openbox_governance.audit import run_tree
from openbox_governance.server import review
from openbox_governance.server.console import timeline
from openbox_governance.server.console.pages import run_link
from tests.audit.stories import POLICY, write_calls
from tests.browsing import Visitor, links, main_of
from tests.serving import event, tool_start, until

pytestmark = pytest.mark.only_on("sqlite", "pages are made above the store")


@pytest.fixture
def served(serving):
    return serving(POLICY)


@pytest.fixture
def approver(served):
    return Visitor(served, "approver")


def verdict(served, name, args=None, **fields):
    return served.evaluate(tool_start(name, args, **fields)).json()["verdict"]


def steps_on(page):
    return re.findall(r'<li id="(\w+)"', page.text)


def test_runs_are_filtered_and_paged(served, approver, monkeypatch):
    def listed(path):
        page = approver.get(path)
        older = [link for link in links(page, r"/runs\?") if "after=" in link]
        return list(dict.fromkeys(re.findall(r"timeline\?id=(\w+)", page.text))), older and older[0]

    monkeypatch.setattr(review, "PAGE", 2)
    for number in range(6):
        verdict(served, "wipe" if number % 2 else "read", run_id=f"r{number}", metadata={"context": {"n": number}})
    first, older = listed("/runs?verdict=block&tool=&since=1d")
    assert (first, listed(older)) == (["r5", "r3"], (["r1"], []))
    assert listed("/runs?tool=read")[0] == ["r4", "r2"]
    assert listed("/runs?context=n%3D2")[0] == ["r2"]
    assert "No run matches." in approver.read("/runs?until=2001-01")
    assert approver.get("/runs?since=whenever").status_code == 400


@pytest.mark.parametrize("run_id", ["run", "..", "a/../b/stop", "a b+c?d=e&f#g%2F", '"><b>é'])
def test_stop_halts_that_run_alone_at_its_next_gate(served, approver, run_id):
    assert verdict(served, "read", run_id=f"{run_id}2") == verdict(served, "read", run_id=run_id) == "allow"
    [stop] = links(approver.get(links(approver.get("/runs"), "/runs/timeline")[0]), "/runs/stop")
    assert "Stopped by approver." in approver.read(approver.post(stop).headers["location"])
    assert verdict(served, "read", run_id=run_id, activity_id="next") == "halt"
    assert verdict(served, "read", run_id=f"{run_id}2", activity_id="next") == "allow"
    served.evaluate(event("WorkflowCompleted", run_id))
    late = Visitor(served, served.new_key("omar", "approver")).post(stop)
    assert (late.status_code, "it had already ended" in late.text) == (409, True)


def test_a_timeline_shows_work_inside_its_tool_with_verdicts_and_reasons(served, approver):
    span = {"span_id": "s", "stage": "started", "hook_type": "db_query", "name": "SELECT", "db_statement": "SELECT 1"}
    served.evaluate(event("SignalReceived", signal_name="user_prompt", signal_args=["Tidy up"]))
    verdict(served, "read")
    verdict(served, "read", hook_trigger=True, spans=[span])
    verdict(served, "wipe", activity_id="second")
    words = approver.read(run_link("run"))
    assert re.search(
        "prompt allow .*Tidy up tool read allow .*database SELECT allow .*wipe block .*Nothing is wiped", words
    )
    assert re.findall(r'class="step depth-(\d)', approver.get(run_link("run")).text) == ["1", "1", "2", "1"]


@pytest.mark.parametrize(("model", "cost"), [("priced", "$2.0000"), ("unknown", "unpriced")])
def test_a_run_without_a_price_is_not_shown_as_free(serving, model, cost):
    served = serving(POLICY | {"prices": {"priced": {"input": 1000, "output": 1000}}})
    about = {"activity_id": "m", "activity_type": "llm_call", "llm_model": model}
    served.evaluate(event("ActivityStarted", activity_input=[{"prompt": "Hi"}], **about))
    usage = {"llm_model": model, "input_tokens": 1000, "output_tokens": 1000, "total_tokens": 2000}
    served.evaluate(event("ActivityCompleted", activity_output=usage, **about | usage))
    for words in map(Visitor(served, "auditor").read, ["/runs", run_link("run")]):
        assert cost in words and "$0.0000" not in words


def test_a_run_refused_at_its_start_and_its_prompt_is_one_refusal(served):
    refused = {"metadata": {"refused": "The SDK refused it."}}
    started = served.evaluate(event("WorkflowStarted", **refused))
    asked = served.evaluate(event("SignalReceived", signal_name="user_prompt", signal_args=["Hi"], **refused))
    assert started.json()["verdict"] == asked.json()["verdict"] == "block"
    assert run_tree(served.store, "run").run.refusals == 1


def test_a_refresh_reads_nothing_if_nothing_is_new_and_otherwise_sends_only_that(served, approver, monkeypatch):
    def refreshed(page):
        shown = re.findall(r'id="([\w-]+)" data-version="(\w+)"', page.text)
        return main_of(approver.get(run_link("run"), **{"x-shown": " ".join(map(":".join, shown))}))

    write_calls(served.store, 5)
    page = until(lambda: (page := approver.get(run_link("run"))) and "<li" not in refreshed(page) and page)
    with monkeypatch.context() as patched:
        patched.setattr(timeline, "outline", None)
        assert 'id="stamp"' in refreshed(page)
    verdict(served, "newest")
    assert re.findall("<strong>(.*?)</strong>", refreshed(page)) == ["newest"]


def test_paging_either_way_shows_each_step_once_in_small_pages_whatever_the_values(served, approver):
    hidden = "\u202e<" * 990
    write_calls(served.store, 40, lambda number: {f"note{n}": hidden for n in range(number % 14)})
    page, walked = approver.get(run_link("run")), {"next": [], "prev": []}
    for way in walked:
        while True:
            assert len(page.content) < 500_000
            walked[way].append(steps_on(page))
            if not (link := re.search(f'href="([^"#]*)#timeline" rel="{way}"', page.text)):
                break
            page = approver.get(link[1].replace("&amp;", "&"))
    forth, back = ([step for page in pages for step in page] for pages in (walked["next"], walked["prev"][::-1]))
    assert len(walked["next"]) > 2 and forth == back and len(set(forth)) == len(forth) == 40


def test_a_long_value_is_cut_in_the_timeline_and_whole_on_its_steps_page(served, approver):
    verdict(served, "read", {"note": f"{'a' * 25_000} the middle {'z' * 25_000}"})
    assert "the middle" not in approver.read(run_link("run"))
    (whole,) = (link for link in links(approver.get(run_link("run")), "/runs/timeline") if "step=" in link)
    assert "the middle" in approver.read(whole)
    assert approver.get(f"{run_link('run')}&step=r999").status_code == 404


def test_a_viewer_cannot_learn_a_context_by_filtering(served):
    verdict(served, "read", metadata={"context": {"customer": 42}})
    viewer = Visitor(served, "viewer")
    assert viewer.get("/runs?context=customer%3D42").status_code == 403
    right, wrong = (viewer.read(f"{run_link('run')}&context=customer%3D{guess}") for guess in (42, 43))
    assert right == wrong and "cannot filter by context" in right


def test_a_stop_is_recorded_once_and_a_reason_that_is_refused_is_kept(served, approver):
    verdict(served, "read")
    refused = approver.post(run_link("run", "stop"), reason="long " * 200)
    assert (refused.status_code, 'value="long long' in refused.text) == (400, True)
    assert verdict(served, "read", activity_id="next") == "allow"
    assert [approver.post(run_link("run", "stop"), reason="Looping.").status_code for _ in "12"] == [303, 303]
    assert approver.read(run_link("run")).count("asked to stop") == 1


def test_a_viewer_reads_a_run_without_what_anyone_wrote(served, approver):
    span = {"span_id": "s", "stage": "started", "hook_type": "db_query", "name": "SECRET", "db_statement": "SECRET"}
    verdict(served, "read", {"a": "SECRET"}, metadata={"context": {"SECRET": "SECRET"}})
    verdict(served, "read", hook_trigger=True, spans=[span])
    verdict(served, "refund", {"amount": 600}, activity_id="asks", metadata={"gates_again": "after_edit"})
    edit = {"reason": "SECRET", "args": {"amount": 150, "to": "SECRET"}}
    assert served.post(f"/api/v1/approvals/{served.waiting()['id']}/approve", json=edit).is_success
    ending = {"activity_output": "SECRET", "error": "SECRET", "status": "SECRET"}
    served.evaluate(event("ActivityCompleted", activity_id="call", activity_type="read", **ending))
    served.evaluate(event("SignalReceived", signal_name="SECRET", signal_args=["SECRET"]))
    approver.post(run_link("run", "stop"), reason="SECRET")
    viewer = Visitor(served, "viewer")
    for path in ("/runs", run_link("run"), f"{run_link('run')}&verdict=allow"):
        assert "SECRET" not in viewer.get(path).text
    assert "approved by approver" in viewer.read(run_link("run"))
    assert approver.read(run_link("run")).count("SECRET") >= 12
