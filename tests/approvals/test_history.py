"""Reading a request back, with its decisions and its outcome."""

import asyncio
import contextlib
import json
import sqlite3
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from openbox_governance import Governance, OpenBoxError
from openbox_governance.approvals import Approvals, NotWaiting
from openbox_governance.cli.app import app
from openbox_governance.store import runs
from tests.serving import event, tool_start, until
from tests.waiting import pending

ASK = {"id": "ask", "tool": "pay", "verdict": "require_approval"}
CAP = {"id": "cap", "tool": "pay", "limit": {"sum": "args.amount", "max": 100}, "verdict": "block"}
QUERY = {"id": "query", "event": "db", "verdict": "require_approval"}
MASK = [{"find": ["email"], "in": ["record"]}]


def policy(*rules):
    return {"version": 1, "rules": list(rules), "redact": MASK}


async def test_each_request_says_what_came_of_it(judged_by, store):
    desk = Approvals(store)
    release = asyncio.Event()

    async with Governance(**judged_by(policy(ASK, CAP))) as governance:

        async def pay(amount, fails=False):
            with contextlib.suppress(OpenBoxError, ValueError):
                async with governance.activity("pay", {"amount": amount, "to": "kim@example.com"}):
                    await release.wait()
                    if fails:
                        raise ValueError("The bank said no.")

        tasks, ids = [], []
        for amount, fails in [(10, False), (60, True), (60, False), (5, False), (6, False)]:
            tasks.append(asyncio.create_task(pay(amount, fails)))
            ids.append((await pending(SimpleNamespace(approvals=desk), len(tasks)))[-1].id)
        assert desk.read(ids[0]).outcome == "waiting"
        desk.approve(ids[0], by="li", reason="Less.", args={"amount": 9, "to": "sam@example.com"})
        desk.approve(ids[1], by="omar")
        await asyncio.to_thread(until, lambda: {desk.read(each).outcome for each in ids[:2]} == {"running"})
        desk.approve(ids[2], by="omar")
        desk.reject(ids[3], by="li", reason="No.")
        tasks[4].cancel()
        release.set()
        await asyncio.wait(tasks)
    past = desk.history()[::-1]
    assert [each.outcome for each in past] == ["succeeded", "failed", "overruled", "rejected", "agent gone"]
    assert (past[1].detail, past[3].detail) == ("The bank said no.", "No.")
    assert '"cap"' in past[2].detail
    assert past[0].args == {"amount": 9, "to": "<EMAIL_ADDRESS>"}
    assert [(vote.by, vote.decision, vote.reason, vote.edited) for vote in past[0].decisions] == [
        ("li", "approved", "Less.", True)
    ]
    assert "example.com" not in repr(past)
    assert [each.id for each in desk.history(limit=2, after=ids[3])] == [ids[2], ids[1]]
    with pytest.raises(NotWaiting):
        desk.read("nothing")


async def test_work_inside_a_tool_has_an_outcome_of_its_own(store_address, store):
    async with Governance(policy=policy(QUERY), store=store_address) as governance:

        @governance.tool
        def look():
            with contextlib.closing(sqlite3.connect(":memory:")) as database, contextlib.suppress(sqlite3.Error):
                database.execute("SELECT * FROM nowhere")

        looking = asyncio.create_task(asyncio.to_thread(look))
        (request,) = await pending(governance)
        governance.approvals.approve(request.id, by="li")
        await looking
        assert governance.approvals.read(request.id).outcome == "failed"


async def test_a_request_whose_process_has_died_says_so_before_anyone_closes_its_run(store_address, store):
    async with Governance(policy=policy(ASK), store=store_address) as governance:
        paying = asyncio.create_task(governance.activity("pay").open())
        (request,) = await pending(governance)
        with store.write() as tx:
            run = runs.find(tx, request.run_id)
            runs.change(tx, run, holder=f"{run.holder}0")  # the same process id, born at another time
        assert governance.approvals.read(request.id).outcome == "agent gone"
        paying.cancel()
        await asyncio.wait([paying])


def test_over_http_and_in_the_command(serving, store_address):
    served = serving(policy(ASK | {"approvers": {"count": 2}}))
    served.evaluate(tool_start("pay", {"amount": 5}))
    path = f"/api/v1/approvals/{(request_id := served.waiting()['id'])}"
    command = ["approvals", "approve", request_id, "--store", store_address, "--by"]
    said = CliRunner().invoke(app, [*command, "omar"])
    assert (said.exit_code, "still waits" in said.output) == (0, True)
    assert CliRunner().invoke(app, [*command, "omar"]).exit_code == 1
    served.post(f"{path}/approve")
    assert served.get(path, "auditor").json()["outcome"] == "not started"
    served.poll("run", "call")
    served.evaluate(event("ActivityCompleted", activity_id="call", activity_type="pay", status="completed"))
    (listed,) = served.get("/api/v1/approvals/history").json()
    assert (listed["outcome"], [vote["by"] for vote in listed["decisions"]]) == ("succeeded", ["omar", "approver"])
    assert served.get("/api/v1/approvals/none").status_code == 404
    assert served.get("/api/v1/approvals/history?after=none").status_code == 400
    shown = CliRunner().invoke(app, ["approvals", "show", request_id, "--store", store_address])
    assert "approved by omar" in shown.output and "Outcome: succeeded" in shown.output
    as_json = CliRunner().invoke(app, ["approvals", "history", "--json", "--store", store_address])
    assert json.loads(as_json.output) == [listed]
