import sys

import pytest

from openbox_governance.audit import Filter, run_tree, search, verify
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.store import leases, paused, records, runs
from openbox_governance.store.clock import now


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
