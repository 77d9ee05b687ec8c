import threading

import pytest

from openbox_governance import Governance
from openbox_governance.audit import Filter, erase, verify, verify_runs
from openbox_governance.engine import LivePolicy
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.store import open_as_it_is, open_store, run_rows
from openbox_governance.store.clock import now
from tests.audit.trail import change, use
from tests.authoring.recording import command
from tests.serving import WireEngine, event, tool_start
from tests.store import format_1

POLICY = {"redact": [{"find": ["email"], "in": ["record"]}], "prices": {"m": {"input": 1.1, "output": 2.3}}}
HOURS = 2 * 3600 * 10**6


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(verify_runs, "PAGE", 2)
    monkeypatch.setattr(run_rows, "_RECORDS_AT_ONCE", 3)


@pytest.fixture
def engine(store):
    return WireEngine(LivePolicy(POLICY), store)


@pytest.fixture
def family(engine, store):
    """An ended run with two sub-agents, one of them another SDK's, a paused run and a running one."""
    parents = {"child": {"metadata": {"parent_run_id": "a-top"}}, "foreign": {"parent_workflow_id": "a-top"}}
    for run_id in ("a-top", "child", "foreign", "paused", "running"):
        call = {"activity_id": "think", "activity_type": "llm_call", "model": "m"}
        engine.evaluate(event("WorkflowStarted", run_id, **parents.get(run_id, {})))
        engine.evaluate(tool_start("look", run_id=run_id))
        engine.evaluate(event("ActivityStarted", run_id, **call))
        engine.evaluate(event("ActivityCompleted", run_id, **call, input_tokens=7, output_tokens=3))
    for run_id, name in [("paused", "paused"), ("running", "paused"), ("running", "resumed")]:
        engine.evaluate(event("SignalReceived", run_id, signal_name=name))
    engine.evaluate(event("WorkflowFailed", "child"))
    engine.evaluate(event("WorkflowCompleted", "a-top"))
    assert verify(store).ok
    return store


EDITS = [
    ("a-top", "agent = 'Other'", "agent"),
    ("a-top", "workflow_id = 'other'", "workflow"),
    ("a-top", f"started_at = started_at - {HOURS}", "start"),
    ("a-top", f"ended_at = ended_at + {HOURS}", "end"),
    ("a-top", "ended_at = NULL", "end"),
    ("a-top", "tokens = tokens - 1", "count of tokens"),
    ("child", "status = 'completed'", "status"),
    ("child", "status = 'running', ended_at = NULL", "status"),
    ("child", "parent_id = NULL", "parent"),
    ("child", "parent_id = 'foreign'", "parent"),
    ("child", "tool_calls = 0", "count of tool calls"),
    ("child", "model_calls = 2", "count of model calls"),
    ("child", "cost_usd = 0", "cost"),
    ("foreign", "parent_id = 'child'", "parent"),
    ("paused", "status = 'running'", "status"),
    ("running", "status = 'completed', ended_at = started_at", "status"),
    ("running", "ended_at = started_at", "end"),
    ("running", "parent_id = 'a-top', root_id = 'a-top'", "parent"),
]


def test_an_edit_to_what_a_listing_shows_names_the_run(family):
    columns = ", ".join(f"{name} = ?" for name in run_rows.RunRow._fields)
    for run_id, edit, what in EDITS:
        with family.write() as tx:
            row = next(row for row in run_rows.page(tx, None, 100, family.schema) if row.run_id == run_id)
            tx.execute(f"UPDATE runs SET {edit} WHERE run_id = ?", (run_id,))
        found = verify(family)
        assert (found.ok, found.run_id) == (False, run_id), edit
        assert found.problem == f"Run {run_id} is listed with another {what} than its records show."
        with family.write() as tx:
            tx.execute(f"UPDATE runs SET {columns} WHERE run_id = ?", (*row, run_id))
    assert verify(family).ok


@pytest.mark.parametrize("run_id", ["a-top", "child", "running"])
def test_a_deleted_run_is_named(family, store_address, run_id):
    change(store_address, "DELETE FROM runs WHERE run_id = ?", run_id)
    assert verify(family).problem == f"Run {run_id} is in the record, and was removed from the list of runs."


def test_an_invented_run_is_named_by_the_command(family, store_address):
    change(store_address, "UPDATE runs SET run_id = 'invented' WHERE run_id = 'paused'")
    done = command("audit", "verify", "--store", store_address)
    assert done.status == 1 and "list of runs" in done.out and "Run invented is listed, and has no record." in done.out


@pytest.mark.only_on("sqlite", "PostgreSQL refuses a value of another type")
def test_a_value_of_another_type_names_the_run(family, store_address):
    change(store_address, "UPDATE runs SET started_at = 'soon' WHERE run_id = 'paused'")
    assert verify(family).run_id == "paused"


def test_odd_abandoned_and_erased_runs_raise_no_alarm(family, engine, store_address):
    names = ["kim@example.com", "two\nlines", "x" * 5000, "", None, {"to": "kim@example.com"}, "\ud800"]
    for number, name in enumerate(names):
        engine.evaluate(tool_start("look", run_id=f"odd {number}", workflow_type=name, parent_workflow_id="x"), "key")
    engine.evaluate(event("WorkflowStarted", "stranger", metadata={"parent_run_id": "running"}), "key")
    engine.evaluate(event("WorkflowCompleted", "only an end", status="odd"))
    cut = now()
    assert close_abandoned(family, lease_seconds=-60) >= len(names)
    for until in (None, cut, now()):
        assert until is None or erase(family, Filter(until=until), by="me").records
        assert verify(family).problem is None
    change(store_address, "DELETE FROM runs WHERE run_id = 'odd 0'")
    assert verify(family).run_id == "odd 0"


def test_a_format_1_store_is_checked_before_and_after_its_upgrade(store_address):
    format_1.make(store_address)
    for opener in (open_as_it_is, open_store):
        with opener(store_address) as store:
            assert verify(store).ok
    with format_1.connect(format_1.make(store_address)) as old:
        old.execute("UPDATE runs SET agent = 'Other'")
    with open_as_it_is(store_address) as store:
        assert "another agent" in verify(store).problem


def test_runs_that_are_written_meanwhile_raise_no_alarm(store, store_address):
    def work():
        with Governance(policy={}, store=store_address) as governance:
            for _ in range(15):
                with governance.run_scope(), governance.run_scope():
                    use(governance, "look")

    (writer := threading.Thread(target=work)).start()
    problems = {verify(store).problem}
    while writer.is_alive():
        problems.add(verify(store).problem)
    assert problems == {None}
