import sys

import pytest

from openbox_governance import Governance
from openbox_governance.audit import Filter, run_tree, search, verify
from openbox_governance.engine.runs import close_abandoned, lapsed_runs
from openbox_governance.store import leases, paused, records, runs
from openbox_governance.store.clock import now
from tests.authoring.recording import command


def begin(store, holder=None, status="running"):
    with store.write() as tx:
        runs.add(
            tx,
            runs.Run(
                "r", "w", "", "a", None, "r", 0, 0, status, None, holder, "", None, now(), tool_calls=2, identity="a"
            ),
        )
        for name, verdict in (("a", "allow"), ("b", "block"), ("c", "require_approval"), ("c", "allow")):
            records.append(tx, 0, records.Entry("r", f"start {name}", "tool", name, verdict, None, {}))


def test_a_lapsed_lease_is_closed_as_abandoned_with_its_rows(store):
    begin(store, holder="another-machine 1 1")
    assert close_abandoned(store) == 0
    assert [close_abandoned(store, lease_seconds=0) for _ in range(2)] == [1, 0]
    ends = search(store, Filter(kinds=("tool_result",)))
    outcomes = {record.name: record.body["event"]["metadata"]["outcome"] for record in ends}
    assert outcomes == {"a": "outcome unknown", "b": "not run", "c": "outcome unknown"}
    assert run_tree(store, "r").run.status == "abandoned"
    assert verify(store).ok


def test_a_paused_run_is_never_abandoned(store):
    begin(store, status="paused")
    assert close_abandoned(store, lease_seconds=0) == 0


def test_a_run_whose_state_was_saved_just_before_a_crash_is_not_abandoned(store):
    begin(store)
    with store.write() as tx:
        paused.put(tx, "r", "w", "a", {}, {})
    assert close_abandoned(store, lease_seconds=0) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(("born_later", "lease", "closed"), [("", 0, 0), ("1", 3600, 1)])
def test_a_living_process_keeps_its_run_and_one_that_reuses_its_id_does_not(store, born_later, lease, closed):
    begin(store, holder=leases.this_process() + born_later)
    assert close_abandoned(store, lease_seconds=lease) == closed


def test_with_no_outage_a_silent_run_is_closed_after_an_hour(store, jump):
    begin(store, holder="another-machine 1 1")
    for minute in range(1, 62):
        jump(minute * 60)
        if close_abandoned(store):
            break
    assert minute == 60


@pytest.mark.parametrize("caller", ["command", "agent"])
@pytest.mark.parametrize("is_alive", [True, False])
def test_after_an_outage_no_caller_closes_a_run_before_it_could_be_heard(store, store_address, jump, caller, is_alive):
    def status_after_a_sweep(minute):
        jump(minute * 61)
        if caller == "command":
            command("runs", "list", "--store", store_address)
        else:
            Governance(policy={}, store=store_address).close()
        return run_tree(store, "r").run.status

    begin(store, holder="another-machine 1 1")
    # The store comes back twice, each time too briefly for a heartbeat.
    assert {status_after_a_sweep(minute) for minute in (120, 120, 121, 300, 301, 305)} == {"running"}
    if is_alive:
        with store.write() as tx:
            runs.change(tx, runs.find(tx, "r"), alive_at=now())
    assert lapsed_runs(store) == []
    assert status_after_a_sweep(310) == ("running" if is_alive else "abandoned")


def test_sweeps_from_before_an_outage_or_from_a_wrong_clock_do_not_count_against_a_run(store, jump):
    begin(store, holder="another-machine 1 1")
    for minute in (1000, 1006, 1012, 35, 41, 47, 53):
        jump(minute * 60)
        assert close_abandoned(store) == 0
    with store.write() as tx:
        runs.change(tx, runs.find(tx, "r"), alive_at=now())
    jump(300 * 60)
    assert close_abandoned(store) == 0
