"""Backing a store up, and making it safe once it has been restored."""

import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from typer.testing import CliRunner

from openbox_governance import Governance, GovernanceHaltError
from openbox_governance.approvals import Approvals, CannotResume, NotWaiting
from openbox_governance.audit import Filter, erase, export_rows, verify
from openbox_governance.audit.cursors import LostCursor
from openbox_governance.audit.feed import read_page
from openbox_governance.cli.app import app
from openbox_governance.engine import replicas
from openbox_governance.engine.restoring import after_restore
from openbox_governance.store import (
    StoreError,
    keys,
    open_as_it_is,
    open_store,
    policy_states,
    records,
    sessions,
    sign_ins,
)
from openbox_governance.store.clock import now
from tests.approvals.test_server_checkpoints import ASK, turn
from tests.audit.test_feed import drain, hashes
from tests.audit.trail import append, change
from tests.serving import event, tool_start, until
from tests.store import format_1


def command(*words):
    result = CliRunner().invoke(app, ["store", *words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


async def test_an_approval_that_ran_after_the_backup_does_not_run_again():
    options, ran = {"policy": ASK, "on_approval": "pause"}, []
    async with Governance(**options, store="live.db") as governance:
        run_id, (approval_id,) = await turn(governance, governance.run_scope("Pay.", can_pause=True), ran)
        governance.approvals.approve(approval_id, by="finance")
        command("backup", "backup.db", "--store", "live.db")
        await turn(governance, governance.resume_scope(run_id, lambda _: None), ran)
    said = command("after-restore", "--store", shutil.copy("backup.db", "restored.db"))
    assert f"Requests cancelled: 1.\n  {approval_id}\nPaused runs ended: 1.\n  {run_id}\n" in said
    async with Governance(**options, store="restored.db") as governance:
        assert governance.approvals.resumable() == []
        with pytest.raises(CannotResume, match="cancelled"):
            await turn(governance, governance.resume_scope(run_id, lambda _: None), ran)
        assert "may have run" in governance.approvals.read(approval_id).detail
    assert ran == [50]


def test_everyone_must_sign_in_again_since_a_session_may_have_been_ended(store):
    with store.write() as tx:
        by_key = sessions.start(tx, keys.create(tx, "finance", "approver")[0])
        by_provider = sign_ins.start(tx, sign_ins.SignIn("issuer", "maria@example.com", ()), "state")
        assert sessions.key_of(tx, by_key) and sign_ins.find(tx, by_provider)
    after_restore(store, "me")
    with store.read() as tx:
        assert sessions.key_of(tx, by_key) is None and sign_ins.find(tx, by_provider) is None


def test_votes_approvals_and_grants_end_on_the_record_and_other_runs_go_on(serving):
    two = {"id": "two", "tool": "wire", "verdict": "require_approval", "approvers": {"from": "all", "count": 2}}
    served = serving({"groups": {"all": ["a", "b"]}, "rules": [*ASK["rules"], two]})
    desk = Approvals(served.store)
    for run_id, tool in (("approved", "pay"), ("voted", "wire"), ("other", "look")):
        served.evaluate(tool_start(tool, run_id=run_id))
    approved, voted = [request.id for request in desk.pending()]
    desk.approve(approved, by="a")
    desk.approve(voted, by="a")
    grant = desk.grant(by="a", rule="ask", duration=3600)
    ended = asdict(after_restore(served.store, "me"))
    assert ended == {"requests": [approved, voted], "paused_runs": [], "grants": [grant.id]}
    assert served.poll("approved", "call").json()["action"] != "allow"
    with pytest.raises(NotWaiting):
        desk.approve(voted, by="b")
    assert served.evaluate(tool_start("pay", run_id="other", activity_id="2")).json()["verdict"] == "require_approval"
    served.evaluate(event("WorkflowFailed", "approved"))
    rows = list(export_rows(served.store, Filter()))
    assert [row["verdict"] for row in rows if row["kind"] in ("restore", "grant")] == ["granted", None, "revoked"]
    call = next(row for row in rows if row["run_id"] == "approved")
    assert (call["approval"], call["outcome"]) == ("cancelled", "outcome unknown") and verify(served.store).ok


@pytest.mark.only_on("sqlite", "this is above the store")
@pytest.mark.parametrize("checkpoints", ["server", "local"])
async def test_a_servers_paused_run_cannot_be_resumed_wherever_its_state_is(serving, checkpoints):
    served, ran = serving(ASK), []
    async with Governance(**served.options, on_approval="pause", checkpoints=checkpoints, store="own.db") as agent:
        run_id, (approval_id,) = await turn(agent, agent.run_scope("Pay.", can_pause=True), ran)
        Approvals(served.store).approve(approval_id, by="finance")
        assert after_restore(served.store, "me").paused_runs == [run_id]
        with pytest.raises((CannotResume, GovernanceHaltError), match=r"is cancelled|already ended"):
            await turn(agent, agent.resume_scope(run_id, lambda _: None), ran)
    assert ran == [] and after_restore(served.store, "me").paused_runs == []


def test_it_is_refused_while_a_server_runs_on_the_store(serving, store_address, monkeypatch):
    monkeypatch.setattr(replicas, "REPORT_SECONDS", 0.1)
    served = serving(ASK)
    served.evaluate(tool_start("pay"))

    def reports():
        with served.store.read() as tx:
            return replicas.running(tx)

    until(reports)
    monkeypatch.setattr(replicas, "LISTEN_SECONDS", 60)
    with pytest.raises(StoreError, match=rf"\(pid {os.getpid()}\) is running"):
        command("after-restore", "--store", store_address)
    assert len(Approvals(served.store).pending()) == 1
    assert "restore" not in [row["kind"] for row in export_rows(served.store, Filter())]


def test_a_report_in_the_backup_is_not_taken_for_a_running_server(store, store_address, monkeypatch):
    monkeypatch.setattr(replicas, "LISTEN_SECONDS", 0.1)
    with store.write() as tx:
        policy_states.report(tx, policy_states.Replica("1", "stopped", {}, [], now(), now()))
    ended = json.loads(command("after-restore", "--json", "--store", store_address))
    assert ended == {"requests": [], "paused_runs": [], "grants": []}


def lose_all_after(address, count):
    change(address, "DELETE FROM records WHERE id % ? > ?", records.LANE_SIZE, count)


def refusal_of(store, cursor):
    with pytest.raises(LostCursor) as refused:
        read_page(store, cursor)
    return str(refused.value)


def test_a_reader_from_beyond_the_backup_is_given_a_cursor_that_skips_and_repeats_nothing(store, store_address):
    append(store, 8)
    if not store.is_local:
        append(store, 6, lane=5)
    # It is past the backup in the first lane, and short of it in the second.
    page = read_page(store, limit=10)
    had, early = [row for row, _ in page.rows], str(page.rows[2][1])
    lose_all_after(store_address, 5)
    after_restore(store, "me")
    append(store, 9)
    rest, _ = drain(store, refusal_of(store, str(page.cursor)).rpartition(" ")[2])
    everything = hashes(export_rows(store, Filter()))
    assert hashes(rest + [row for row in had if row["hash"] in everything]) == everything
    assert hashes(had[:3] + drain(store, early)[0]) == everything
    erase(store, Filter(until=now() + 1), by="me")
    assert "'start'" in refusal_of(store, str(page.cursor))


@pytest.mark.only_on("sqlite", "this is above the store")
def test_no_cursor_is_offered_if_the_store_was_written_before_its_restore_was_recorded(store, store_address):
    append(store, 8)
    cursor = drain(store)[1]
    lose_all_after(store_address, 5)
    append(store, 1)
    after_restore(store, "me")
    assert "'start'" in refusal_of(store, cursor)


def test_a_backup_is_one_private_moment_of_a_store_that_is_being_written():
    with open_store("live.db") as store:
        append(store, 3, run_id="")
        with store.write() as tx:
            records.append(tx, 0, records.Entry("", "open", "note", None, None, None, {}))
            command("backup", "backup.db", "--store", "live.db")
    assert sorted(os.listdir()) == ["backup.db", "live.db"] and os.stat("backup.db").st_mode & 0o077 == 0
    with open_as_it_is("backup.db") as copy:
        assert (verify(copy).ok, verify(copy).records) == (True, 3)


def test_a_backup_upgrades_nothing_and_replaces_nothing():
    before = format_1.contents_of(old := format_1.make("old/store.db"))
    command("backup", "backup.db", "--store", old)
    assert format_1.contents_of("backup.db") == format_1.contents_of(old) == before
    for file, store, why in (
        ("backup.db", old, "exists"),
        ("none/new.db", old, "No such file"),
        ("new.db", "none.db", "no store"),
        ("new.db", "postgresql://127.0.0.1/db", "pg_dump"),
    ):
        with pytest.raises(StoreError, match=why):
            command("backup", file, "--store", store)
    assert not Path("new.db").exists()
