"""The outbox on disk, against our own server."""

import contextlib
import json
import os
import stat
import time
from dataclasses import replace

import pytest

from openbox_governance import GovernanceAPIError
from openbox_governance.protocol.reading import read_event
from openbox_governance.runtimes import Paused
from openbox_governance.transport.journal import Journal
from tests.local.deciding import AN_HOUR, await_policy
from tests.serving import event, tool_start, until

pytestmark = pytest.mark.only_on("sqlite", "the outbox is the same whatever the server keeps its record in")


@pytest.fixture
def local(agent, wire, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.sender.RETRY_AT_CLOSE_SECONDS", 0.05)
    return lambda served, **options: agent(served, decide="local", **options)


@pytest.fixture
def files(tmp_path):
    """The events on disk, oldest first. With "refused/*", those that were set aside."""
    return lambda folder="[0-9]*": sorted(tmp_path.glob(f"agent/store.db.outbox/*/{folder}/*"))


def keep(governance, activity_id="call", args=None, after=(), run_id="run"):
    return governance._kernel.outbox.keep(read_event(tool_start("pay", args, run_id, activity_id)), after)


def leave_behind(governance, wire, tmp_path, ids="abc"):
    """Close during an outage, once the key's name is known."""
    until(lambda: list(tmp_path.glob("agent/store.db.outbox/*/name")))
    wire.fault = lambda *_: "down"
    assert all(keep(governance, each) for each in ids)
    governance.close()
    wire.fault = lambda *_: None


def keys(rows):
    return [row.event_key for row in rows]


def test_a_kept_start_is_on_disk_and_private_until_it_is_acknowledged(serving, local, wire, files, tmp_path):
    served = serving()
    governance = local(served)
    wire.fault = lambda *_: "down"
    kept = keep(governance, args={"iban": "DE02 \ud800"})
    assert [json.loads(each.read_text())["activity_input"] for each in files()] == [[{"iban": "DE02 \ud800"}]]
    for path in (tmp_path / "agent").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o77 == 0
        assert served.key["agent"] not in str(path) + (path.read_text() if path.is_file() else "")
    wire.fault = lambda *_: None
    assert kept.result(10).kind == "allow"
    assert not files()


def test_a_run_that_closes_in_an_outage_is_made_whole_by_the_next_process(
    serving, local, wire, files, recorded, caplog
):
    served = serving()
    first = local(served, on_api_error="fail_open")
    wire.fault = lambda *_: "down"
    with first.run_scope() as run, first.activity("pay") as call:
        call.result = "paid"
    first.close()
    assert (len(files()), first.dropped_events) == (4, 0)
    assert "The next process of this agent with this store delivers them" in caplog.text
    wire.fault = lambda *_: None
    local(served).close()
    assert [row.kind for row in recorded(served, run.run_id)] == ["run_started", "tool", "tool_result", "run_ended"]
    assert not files()


def test_a_replaced_key_delivers_and_another_agents_does_not(serving, local, wire, files, recorded, tmp_path):
    served = serving()
    leave_behind(local(served), wire, tmp_path)
    served.revoke(served.key["agent"])
    local(served, api_key=served.new_key("other", "agent")).close()
    another_server = serving(address=str(tmp_path / "another.db"))
    local(another_server).close()
    local(served).close()  # the revoked key must not use them up
    assert len(files()) == 3
    assert not recorded(served) and not recorded(another_server)
    local(served, api_key=served.new_key("agent", "agent")).close()
    assert keys(recorded(served)) == ["start a", "start b", "start c"]


@pytest.mark.parametrize("stranger", ["another key", "another user"])
def test_events_are_not_adopted_by_a_key_of_unknown_name_or_from_another_users_folder(tmp_path, monkeypatch, stranger):
    def adopted(key):
        with contextlib.closing(Journal(str(tmp_path / "store.db"), "http://127.0.0.1:1", key)) as journal:
            return sum(map(len, journal.adopt()))

    with contextlib.closing(Journal(str(tmp_path / "store.db"), "http://127.0.0.1:1", "ours")) as dead:
        dead.write(0, read_event(tool_start("pay")), is_start=True)
    with monkeypatch.context() as patch:
        if stranger == "another user":
            patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert adopted("theirs" if stranger == "another key" else "ours") == 0
    assert adopted("ours") == 1


def test_a_live_process_keeps_its_events_and_they_are_found_once_it_is_gone(
    serving, local, wire, files, recorded, tmp_path, monkeypatch
):
    monkeypatch.setattr("openbox_governance.transport.outbox.HEARTBEAT_SECONDS", 0.4)
    served = serving()
    other = Journal(str(tmp_path / "agent" / "store.db"), served.url, served.key["agent"])
    other.write(0, read_event(tool_start("pay")), is_start=True)
    local(served).close()
    assert files() and not recorded(served)
    local(served), local(served)
    other.close()
    until(lambda: not files())
    assert sum(map(len, wire.sent("evaluate") + wire.sent("batch"))) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_a_folder_of_its_own_and_does_not_hold_its_parents(serving, local, wire, files, recorded):
    served = serving()
    parent = local(served)
    wire.fault = lambda *_: "down"
    keep(parent, "parent")
    (has_kept, say_kept), (may_end, say_end) = os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(say_kept, b"1" if keep(parent, "child") else b"0")
            os.read(may_end, 1)
        finally:
            os._exit(0)
    try:
        assert os.read(has_kept, 1) == b"1"
        parent.close()
        wire.fault = lambda *_: None
        local(served).close()
        assert keys(recorded(served)) == ["start parent"]
    finally:
        os.write(say_end, b"1")
        os.waitpid(child, 0)
        for descriptor in (has_kept, say_kept, may_end, say_end):
            os.close(descriptor)
    local(served).close()
    assert keys(recorded(served)) == ["start parent", "start child"]


def test_an_event_does_not_overtake_one_that_stays_on_disk(serving, local, wire, files, recorded):
    served = serving()
    governance = local(served)
    wire.fault = lambda _, events: "down" if any("activity_id" in each for each in events) else None
    governance._kernel.outbox.tell(read_event(event("WorkflowCompleted")), [keep(governance)])
    governance.close()
    assert len(files()) == 2
    assert not recorded(served)


def test_a_sub_agent_does_not_overtake_an_event_of_its_parent_that_stays_on_disk(serving, local, wire, files, recorded):
    served = serving()
    governance = local(served)
    wire.fault = lambda _, events: "down" if any(each["run_id"] == "run" for each in events) else None
    start = read_event(event("WorkflowStarted", run_id="below"))
    start = replace(start, additions=replace(start.additions, parent_run_id="run"))
    governance._kernel.outbox.tell(start, [keep(governance)])
    governance.close()
    assert len(files()) == 2
    assert not recorded(served, "below")


def test_another_runs_batch_does_not_carry_an_event_past_one_left_on_disk(serving, local, wire, files, recorded):
    served = serving(share_policy=True)
    governance = local(served)
    await_policy(governance)
    wire.fault = lambda _, events: "down" if any(each.get("activity_id") == "a" for each in events) else None
    first = keep(governance, "a")
    other = keep(governance, "b", after=[first], run_id="other")
    keep(governance, "c", after=[first, other])
    governance.close()
    assert (len(recorded(served)), len(recorded(served, "other")), len(files())) == (0, 1, 2)


def test_what_is_refused_for_good_or_damaged_is_set_aside_and_blocks_nothing(
    serving, local, wire, files, recorded, tmp_path, caplog
):
    served = serving()
    leave_behind(local(served), wire, tmp_path, ["a", "", "damaged", "forbidden", "e"])
    files()[2].write_bytes(b"")
    (files()[0].parent / "000000000009.part").write_bytes(b"{")
    wire.fault = lambda _, events: 403 if any(each["activity_id"] == "forbidden" for each in events) else None
    (governance := local(served)).close()
    assert keys(recorded(served)) == ["start a", "start e"]
    assert not files()
    assert governance.dropped_events == len(files("refused/*")) == 3
    assert all(str(path) in caplog.text for path in files("refused/*"))
    wire.fault, folder = lambda *_: None, files("refused/*")[0].parent
    folder.rename(folder.parent.parent / folder.name)
    local(served).close()
    assert keys(recorded(served))[2:] == ["start forbidden"]


def test_a_start_whose_content_is_refused_is_recorded_without_it_and_kept_whole(serving, local, wire, files, recorded):
    served = serving()
    wire.fault = lambda _, events: 413 if len(str(events)) > 2000 else None
    keep(local(served), args={"text": "x" * 2000}).result(10)
    assert keys(recorded(served)) == ["start call"]
    assert ["x" * 2000 in path.read_text() for path in files("refused/*")] == [True]


def test_a_full_backlog_neither_drops_nor_clips_what_is_on_disk(serving, local, wire, recorded, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.backlog.MAX_QUEUED", 0)
    monkeypatch.setattr("openbox_governance.transport.backlog.MAX_WHOLE", 0)
    served = serving()
    keep(local(served), args={"text": "x" * 2000}).result(10)
    assert recorded(served)[0].body["event"]["activity_input"] == [{"text": "x" * 2000}]


def test_a_full_outbox_keeps_no_start_but_still_keeps_an_end(serving, local, wire, files, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.journal.MAX_ENTRIES", 2)
    governance = local(serving())
    wire.fault = lambda *_: "down"
    assert keep(governance, "long", {"text": "x" * 2**20}) is None
    kept = [keep(governance, each) for each in "abc"]
    assert kept[2] is None
    assert len(governance._kernel.outbox.queued("run")) == 2
    governance._kernel.outbox.tell(read_event(event("WorkflowCompleted")), kept[:2])
    assert len(files()) == 3
    wire.fault = lambda *_: None
    until(lambda: not files())
    assert until(lambda: keep(governance, run_id="next"))


def test_a_result_too_long_for_the_disk_is_sent_whole(serving, local, wire, files, recorded, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.journal.MAX_ENTRY_BYTES", 2000)
    served = serving()
    governance = local(served)
    with governance.run_scope() as run:
        with governance.activity("read") as call:
            wire.fault, call.result = lambda *_: "down", "x" * 2000
        assert "too long for the outbox on disk" in files()[-1].read_text()
        wire.fault = lambda *_: None
    governance.close()
    assert recorded(served, run.run_id)[2].body["event"]["activity_output"] == "x" * 2000


def test_without_a_disk_nothing_is_kept_and_a_warning_says_so(serving, local, agent, tmp_path, caplog):
    served = serving()
    assert keep(agent(served)) is None
    for store in (":memory:", "postgresql://db.invalid/openbox"):
        with pytest.warns(UserWarning, match="needs a file path"):
            assert keep(local(served, store=store)) is None
    (tmp_path / "file").touch()
    assert keep(local(served, store=tmp_path / "file" / "store.db")) is None
    assert "cannot be written, so the policy server is asked" in caplog.text


def test_what_was_set_aside_is_deleted_a_week_later(serving, local, wire, files, tmp_path, caplog):
    served = serving()
    leave_behind(local(served), wire, tmp_path, "ab")
    long_ago = (time.time() - 8 * 86400,) * 2
    for path in files():
        os.utime(path, long_ago)
    wire.fault = lambda *_: 403
    local(served).close()
    local(served).close()
    old, recent = files("refused/*")
    os.utime(old, long_ago)
    local(served).close()
    assert files("refused/*") == [recent]
    assert "set aside 7 days ago, and are now deleted: 1" in caplog.text


@pytest.mark.parametrize("change", ["none", "decide", "key"])
def test_events_that_this_agent_will_not_deliver_get_a_warning(serving, local, agent, wire, tmp_path, caplog, change):
    served = serving()
    first = local(served)
    wire.fault = lambda _, events: "down" if events else None
    assert keep(first, "live")
    agent(served).close()
    assert "will not deliver" not in caplog.text
    leave_behind(first, wire, tmp_path, "a")
    key = {"api_key": served.new_key("other", "agent")} if change == "key" else {}
    (agent if change == "decide" else local)(served, **key).close()
    assert caplog.text.count("which this one will not deliver: 2") == (change != "none")


def test_a_run_is_not_saved_while_the_server_lacks_a_call_that_it_allowed_itself(serving, local, wire):
    """Another process could resume it, and be judged as if that call had never run."""
    served = serving({"rules": [{"id": "ask", "tool": "refund", "verdict": "require_approval"}]}, share_policy=True)
    governance = local(served, on_approval="pause", policy_max_age_seconds=AN_HOUR)
    await_policy(governance)
    with pytest.raises(GovernanceAPIError, match="The pause"), (scope := governance.run_scope(can_pause=True)):
        with pytest.raises(Paused), governance.activity("refund", key="k"):
            pass
        wire.fault = lambda *_: "down"
        with governance.activity("read"):
            pass
        scope.pause({})
