"""A run's events in a batch share a commit, and still get the verdicts that they would get alone."""

import pytest

from openbox_governance.engine import Engine
from openbox_governance.protocol.batches import BATCH_PATH
from openbox_governance.protocol.events import MODEL_CALL
from openbox_governance.store import records
from tests.server.test_group_commit import CAP, kept, pay
from tests.serving import event, tool_start


@pytest.fixture
def commits(monkeypatch):
    """How many events each one held."""
    sizes, evaluate_all = [], Engine.evaluate_all

    def counted(engine, events):
        verdicts = evaluate_all(engine, events)
        sizes.append(len(verdicts))
        return verdicts

    monkeypatch.setattr(Engine, "evaluate_all", counted)
    monkeypatch.setattr("openbox_governance.server.workers.HEAVY_SECONDS", 60)
    monkeypatch.setattr("openbox_governance.server.batches.SECONDS", 60)
    return sizes


def verdicts(served, events):
    return [each["verdict"] for each in served.post(BATCH_PATH, "agent", json={"events": events}).json()["verdicts"]]


def test_a_runs_events_share_a_commit_and_a_bad_one_costs_only_those_behind_it(serving, commits):
    served = serving(CAP)
    verdicts(served, [pay("first", 0)])
    commits.clear()
    sent = [pay("a", 30, "1"), pay("a", 30, "2"), pay("b", 30, "1"), pay("b", 30, "2"), pay("b", 5, "3")]
    assert verdicts(served, sent) == ["allow", "allow", "allow", "block", "allow"]
    assert commits == [2, 3]
    assert verdicts(served, [pay("c", 5, "1"), pay("c", 0, ""), pay("c", 0, "3")]) == ["allow"]
    assert kept(served.store, "c") == ["allow"]


@pytest.mark.only_on("sqlite", "the batch is divided before it reaches a store")
def test_a_completion_that_is_read_by_its_start_waits_for_that_commit(serving, commits):
    served = serving()
    start = tool_start(MODEL_CALL, activity_id="1") | {"activity_input": [{}, {"__openbox": {"tool_type": "tool"}}]}
    end = event("ActivityCompleted", activity_id="1", activity_type=MODEL_CALL, status="completed")
    verdicts(served, [start, end])
    with served.store.read() as tx:
        assert [row.kind for row in records.of_run(tx, "run")] == ["tool", "tool_result"]
