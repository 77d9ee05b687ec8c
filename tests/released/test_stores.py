"""What users stored with a release opens, whole, in every later one."""

import hashlib
import json
from pathlib import Path

import pytest

from openbox_governance import Governance, GovernanceBlockedError, OpenBoxAgentRTGovernance
from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, export_rows, list_runs, verify
from openbox_governance.store import keys, open_store
from openbox_governance.store.schema import FORMAT, STEPS
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, text_of, user
from tests.released.since_format_2 import ON_THE_SERVER, PLAIN, RESTORING, WIRING, hook
from tests.released.stored import PAUSING, POLICY, tools
from tests.serving import until
from tests.store.format_1 import RELEASED, connect, make, schema_of

every_format = pytest.mark.parametrize("number", range(1, FORMAT + 1))
from_format_2 = pytest.mark.parametrize("number", range(2, FORMAT + 1))


@pytest.fixture
def kept(store_address, number, jump):
    """The kept store, ten years from now."""
    jump(10 * 365 * 86400)
    return make(store_address, number)


def head_of(number):
    return (RELEASED / f"format-{number}.head").read_text().strip()


def test_the_newest_kept_store_has_taken_every_step():
    with connect(make("kept.db", FORMAT)) as database:
        (steps,) = database.execute("SELECT value FROM settings WHERE name = 'steps'").fetchone()
    assert steps.split("\n") == list(map(str, STEPS)), "Raise FORMAT if it is released, and write its store afresh."


@every_format
def test_the_record_of_every_format_verifies_and_reads(store_address, number):
    open_store(store_address).close()
    new_tables = schema_of(store_address)
    with open_store(make(store_address, number)) as store:
        checked = verify(store, head_of(number))
        assert (checked.ok, checked.erased > 0) == (True, True)
        assert [run.status for run in list_runs(store, Filter(context={"customer": 42}))] == ["paused", "completed"]
        with store.read() as tx:
            assert ("support", "agent") in [(key.name, key.role) for key in keys.every(tx)]
    assert schema_of(store_address) == new_tables


@every_format
async def test_a_run_paused_in_every_format_resumes_with_its_masks_facts_and_totals(kept):
    made = tools()
    plain = loop_of(PAUSING, made)
    async with OpenBoxAgentRTGovernance(policy=POLICY, store=kept, on_approval="pause") as governance:
        assert [grant.rule_id for grant in governance.approvals.grants()] == ["ask"]
        (paused,) = governance.approvals.resumable()
        result = await governance.govern_loop(plain).resume(AGENT, paused.run_id)
        assert (result.termination_reason, made.calls) == ("completed", [("pay", {"to": "landlord", "amount": 500})])
        assert text_of(plain.provider.requests[0].messages[1]) == "I am <EMAIL_ADDRESS>"
        # 40 was charged before the store was kept, and 500 just now.
        over = loop_of([call("pay", to="landlord", amount=61)], made)
        with governance.context(session_id="chat-42"), pytest.raises(GovernanceBlockedError, match='"cap"'):
            await governance.govern_loop(over).run(AGENT, user())


@from_format_2
async def test_a_servers_paused_run_vote_placeholder_freeze_session_and_repeats_are_kept(kept, number, serving):
    served, made = serving(RESTORING), Tools("wire", "export")
    desk = Approvals(served.store)
    (request,) = desk.pending()
    assert desk.approve(request.id, by="second") is None  # the kept vote and this one are enough
    async with OpenBoxAgentRTGovernance(**served.options, **ON_THE_SERVER) as agent:
        await agent.govern_loop(loop_of(WIRING, made)).resume(AGENT, request.run_id)
        with pytest.raises(GovernanceBlockedError, match="It leaks"):
            await agent.govern_loop(loop_of([call("export")], made)).run(AGENT, user())
    assert made.calls == [("wire", {"to": "b@example.com"})]
    assert "no-leak" in hook(served, "WebFetch")["hookSpecificOutput"]["permissionDecisionReason"]
    work = [row["body"]["event"] for row in export_rows(served.store, Filter()) if row["kind"] == "operation"]
    counts = [event.get("metadata", {}).get("repeats", 1) for event in work if "SELECT 1" in str(event)]
    assert len(counts) < sum(counts) == 150
    assert verify(served.store, head_of(number)).ok


@from_format_2
@pytest.mark.only_on("sqlite", "the outbox is the same whatever the server keeps its record in")
def test_a_kept_outbox_is_delivered(kept, number, serving):
    served = serving(PLAIN, share_policy=True)
    server = hashlib.blake2b(served.url.encode(), digest_size=12, person=b"openbox outbox").hexdigest()
    for name, content in json.loads((RELEASED / f"format-{number}.outbox.json").read_text()).items():
        file = Path(f"agent.db.outbox/{server}-an-earlier-key/{name}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
    outage = Filter(context={"session_id": "outage"})
    with Governance(**served.options, decide="local", store="agent.db"):
        until(lambda: [run for run in list_runs(served.store, outage) if run.status == "completed"])
    (start,) = [row for row in export_rows(served.store, outage) if row["kind"] == "tool"]
    assert (start["body"]["event"]["activity_input"][0], start["verdict"]) == ({"order": 7}, "allow")
    assert "local" in start["body"] and "disputed" not in start["body"]
