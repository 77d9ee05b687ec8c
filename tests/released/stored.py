"""What the kept stores hold. `python -m tests.released.stored` writes one for a new format."""

import asyncio
from pathlib import Path

from openbox_governance import OpenBoxAgentRTGovernance
from openbox_governance.audit import erase, read_filter
from openbox_governance.store import keys, open_store
from openbox_governance.store.schema import FORMAT
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user

POLICY = {
    "tools": {"payees": {"labels": ["trusted"]}},
    "rules": [
        {"id": "ask", "tool": "pay", "when": "args.amount > 100", "verdict": "require_approval"},
        {"id": "cap", "tool": "pay", "limit": {"sum": "args.amount", "max": 600}, "verdict": "block"},
        {"id": "stranger", "tool": "pay", "when": "!vouched(args.to)", "verdict": "block"},
    ],
    "redact": [{"find": ["email"], "in": ["prompt"]}],
}
PAUSING = [call("payees"), call("pay", to="landlord", amount=500), "Paid."]


def tools():
    return Tools("pay", payees=lambda _: ["landlord"])


async def write(path):
    async with OpenBoxAgentRTGovernance(policy=POLICY, store=path, on_approval="pause") as governance:
        for customer in (41, 42):
            with governance.context(session_id=f"chat-{customer}", customer=customer):
                small = [call("payees"), call("pay", to="landlord", amount=20), "Paid."]
                await governance.govern_loop(loop_of(small, tools())).run(AGENT, user("Pay the fee."))
        with governance.context(session_id="chat-42", customer=42):
            paused = await governance.govern_loop(loop_of(PAUSING, tools())).run(AGENT, user("I am a@example.com"))
        governance.approvals.approve(*paused.approval_ids, by="finance", reason="The rent.")
        governance.approvals.grant(rule="ask", session_id="night", by="finance")
    with open_store(path) as store:
        with store.write() as tx:
            keys.create(tx, "support", "agent")
        erase(store, read_filter(context=["customer=41"]), by="support")
        store.scrub()


if __name__ == "__main__":
    target = Path(__file__).with_name(f"format-{FORMAT}.db")
    if target.exists():
        raise SystemExit(f"{target.name} exists, and is never replaced.")
    asyncio.run(write(target))
