"""What users stored with a release opens, whole, in every later one."""

import shutil
from pathlib import Path

import pytest

from openbox_governance import GovernanceBlockedError, OpenBoxAgentRTGovernance
from openbox_governance.audit import Filter, list_runs, verify
from openbox_governance.store import keys, open_store
from openbox_governance.store.schema import FORMAT
from openbox_governance.testing import call
from tests.agents import AGENT, loop_of, text_of, user
from tests.released.stored import PAUSING, POLICY, tools


@pytest.fixture(params=range(1, FORMAT + 1))
def kept(request):
    return shutil.copyfile(Path(__file__).with_name(f"format-{request.param}.db"), "kept.db")


def test_the_record_of_every_format_verifies_and_reads(kept):
    with open_store(kept) as store:
        checked = verify(store)
        assert (checked.ok, checked.erased > 0) == (True, True)
        assert [run.status for run in list_runs(store, Filter(context={"customer": 42}))] == ["paused", "completed"]
        with store.read() as tx:
            assert [key.name for key in keys.every(tx)] == ["support"]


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
