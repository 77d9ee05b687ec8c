"""The one state machine of a request for approval."""

import contextlib
from pathlib import Path

import pytest

import openbox_governance
from openbox_governance.approvals import Approvals
from openbox_governance.engine import LivePolicy
from openbox_governance.engine.approvals import IllegalMove, Requests
from openbox_governance.store import approvals, records, runs
from tests.serving import WireEngine, event, tool_start

pytestmark = pytest.mark.only_on("sqlite", "it is not about the store")

POLICY = {
    "rules": [
        {"id": "ask", "tool": "pay", "verdict": "require_approval"},
        {"id": "files", "event": "file", "verdict": "require_approval"},
    ]
}
MOVES = {
    "approved": lambda requests, request: requests.approve(request, "ann", None),
    "rejected": lambda requests, request: requests.reject(request, "ann", None),
    "cancelled": lambda requests, request: requests.cancel(request, "Why."),
    "used": lambda requests, request: requests.use(request),
    "overruled": lambda requests, request: requests.overrule(request, "Why."),
}
LIVES = {
    ("approved", "used"),
    ("approved", "overruled"),
    ("approved", "cancelled"),
    ("approved",),
    ("rejected",),
    ("cancelled",),
}


@pytest.fixture
def engine(store):
    return WireEngine(LivePolicy(POLICY), store)


def history(store, run_id="run"):
    with store.read() as tx:
        return [record.verdict if record.kind == "approval" else record.kind for record in records.of_run(tx, run_id)]


def test_only_the_stated_moves_are_made_and_each_is_recorded(engine, store):
    tried = [(*life, move) for life in [(), *LIVES] for move in MOVES]
    for run_id, life in zip(map(str, range(len(tried))), tried, strict=True):
        engine.evaluate(tool_start("pay", run_id=run_id))
        with store.write() as tx, contextlib.suppress(IllegalMove):
            requests = Requests(tx, runs.find(tx, run_id))
            for move in life:
                MOVES[move](requests, requests.find("call"))
        made = life if life in LIVES else life[:-1]
        with store.read() as tx:
            assert approvals.polled(tx, run_id, "call").state == ("pending", *made)[-1]
        assert history(store, run_id) == ["tool", *made]


def test_nothing_else_changes_a_state():
    root = Path(openbox_governance.__file__).parent
    callers = [path.relative_to(root) for path in root.rglob("*.py") if ".set_state(" in path.read_text("utf-8")]
    assert callers == [Path("engine/approvals.py")]


@pytest.mark.parametrize("ending", ["it ends", "it is stopped"])
def test_the_record_says_why_an_approved_call_never_ran(engine, store, ending):
    desk = Approvals(store)
    engine.evaluate(tool_start("pay"))
    desk.approve(desk.pending()[0].id, by="ann")
    engine.evaluate(event("WorkflowFailed")) if ending == "it ends" else desk.cancel("run", by="kim")
    after = ["tool_result", "cancelled", "run_ended"] if ending == "it ends" else ["note", "cancelled"]
    assert history(store) == ["tool", "approved", *after]


def test_work_inside_a_tool_that_is_given_up_withdraws_its_own_request_and_no_other(engine, store):
    def work(path, **fields):
        span = {"span_id": path, "hook_type": "file_operation", "file_operation": "read", "file_path": path}
        engine.evaluate(tool_start("read", hook_trigger=True, spans=[span | {"stage": "started"} | fields]))

    work("/a")
    work("/b")
    work("/a", stage="completed", error="CancelledError")
    assert [request.args["path"] for request in Approvals(store).pending()] == ["/b"]
