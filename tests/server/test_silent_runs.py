"""Heartbeats keep a silent run open, and an outage of the server is not taken for the run's silence."""

import pytest

from openbox_governance.approvals import Approvals
from openbox_governance.audit import head
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.protocol import factories
from openbox_governance.protocol.factories import RunIdentity
from openbox_governance.server import upkeep
from openbox_governance.store import StoreError, leases, runs
from tests.serving import tool_start, until

MINUTE = 60


def heartbeat(run_id="run"):
    return factories.note(RunIdentity(run_id, run_id, "Support", "queue", run_id), "alive", {}).to_wire()


def status(served, run_id="run"):
    with served.store.read() as tx:
        return (run := runs.find(tx, run_id)) and run.status


def test_a_heartbeat_keeps_a_run_and_its_parents_open_and_is_not_recorded(serving, jump):
    served = serving()
    for run_id in ("parent", "silent"):
        usual = served.evaluate(tool_start("x", run_id=run_id)).json()
    served.evaluate(tool_start("x", parent_workflow_id="parent"))
    before = head(served.store)
    jump(50 * MINUTE)
    answer = served.evaluate(heartbeat()).json()
    assert (answer["verdict"], answer["metadata"]) == ("allow", usual["metadata"])
    assert head(served.store) == before
    jump(100 * MINUTE)
    assert close_abandoned(served.store, leases.LEASE_SECONDS) == 1
    assert [status(served, name) for name in ("parent", "run", "silent")] == ["running", "running", "abandoned"]
    jump(111 * MINUTE)
    assert close_abandoned(served.store, leases.LEASE_SECONDS) == 2


def test_a_heartbeat_makes_no_run_and_hears_of_a_halt_or_an_end(serving):
    served = serving()
    assert (served.evaluate(heartbeat()).json()["verdict"], status(served)) == ("allow", None)
    served.evaluate(tool_start("x"))
    assert served.evaluate(heartbeat(), served.new_key("other", "agent")).status_code == 403
    Approvals(served.store).cancel("run", by="maria")
    answer = served.evaluate(heartbeat()).json()
    assert (answer["verdict"], answer["reason"]) == ("halt", "Stopped by maria.")
    close_abandoned(served.store, lease_seconds=0)
    answer = served.evaluate(heartbeat()).json()
    assert (answer["verdict"], answer["reason"]) == ("halt", "This run has already ended.")


class Sweeps:
    """Counts the server's rounds, which fail while `is_down`."""

    def __init__(self, jump):
        self.rounds, self.is_down, self._jump, self._minutes = 0, False, jump, 0

    def __call__(self, *args):
        self.rounds += 1
        if self.is_down:
            raise StoreError("down")
        close_abandoned(*args)

    def go_on(self, minutes, step=5):
        for _ in range(minutes // step):
            self._minutes += step
            self._jump(self._minutes * (MINUTE + 1))
            self.wait()

    def wait(self):
        enough = self.rounds + 3
        until(lambda: self.rounds >= enough)


@pytest.fixture
def sweeps(monkeypatch, jump):
    monkeypatch.setattr(upkeep, "close_abandoned", counted := Sweeps(jump))
    monkeypatch.setattr(upkeep, "SWEEP_SECONDS", 0.001)
    return counted


@pytest.mark.parametrize("outage", ["server down", "store down", "frozen"])
@pytest.mark.only_on("sqlite", "it is about the server's clock")
def test_after_an_outage_agents_are_heard_before_silent_runs_are_closed(serving, sweeps, store, outage):
    served = serving()
    if outage == "server down":
        owner = "key agent"
        with store.write() as tx:
            for name in ("run", "gone"):
                runs.add(tx, runs.Run(name, name, owner, "a", None, name, 0, 0, "running", None, None, "", None, 1))
    else:
        sweeps.go_on(20)
        for name in ("run", "gone"):
            served.evaluate(tool_start("x", run_id=name))
        sweeps.is_down = outage == "store down"
        sweeps.go_on(80, step=5 if sweeps.is_down else 80)
        sweeps.is_down = False
    sweeps.go_on(10)
    assert (served.evaluate(heartbeat()).json()["verdict"], status(served, "gone")) == ("allow", "running")
    sweeps.go_on(10)
    assert (status(served), status(served, "gone")) == ("running", "abandoned")


@pytest.mark.skipif(not leases.this_machine(), reason="needs /proc")
def test_a_run_whose_process_is_dead_is_closed_at_once(serving, store):
    with store.write() as tx:
        for name, holder in (("run", leases.this_process() + "1"), ("living", leases.this_process())):
            runs.add(tx, runs.Run(name, name, "", "a", None, name, 0, 0, "running", None, holder, "", None, 1))
    served = serving()
    assert until(lambda: status(served) == "abandoned") and status(served, "living") == "running"
