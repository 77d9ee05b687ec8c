import asyncio
import io
import os
import pty
import subprocess
import sys

import pytest

from openbox_governance import ApprovalRejectedError, Governance
from openbox_governance.approvals import TerminalPrompt

POLICY = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}


@pytest.fixture
def terminal(monkeypatch):
    ours, theirs = pty.openpty()
    with open(theirs) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield ours
    os.close(ours)


@pytest.fixture
async def desk(store_address):
    async with Governance(policy=POLICY, store=store_address) as governance:
        screen = io.StringIO()
        governance.subscribe(TerminalPrompt(governance, by="finance", output=screen))

        @governance.tool
        async def pay(amount):
            return amount

        async def sees(text, times=1):
            async with asyncio.timeout(20):
                while screen.getvalue().count(text) < times:
                    await asyncio.sleep(0.01)
            return screen.getvalue()

        yield governance.approvals, lambda amount: asyncio.ensure_future(pay(amount)), sees


async def test_keys_typed_before_the_question_do_not_answer_it(terminal, desk):
    _, pay, sees = desk
    os.write(terminal, b"y\n")
    paying = pay(1)
    await sees("Approve?")
    os.write(terminal, b"n\n")
    with pytest.raises(ApprovalRejectedError):
        await paying


async def test_a_yes_for_a_request_decided_elsewhere_does_not_land_on_the_next(terminal, desk):
    approvals, pay, sees = desk
    first = pay(1)
    await sees("Approve?")
    second = pay(2)
    while len(approvals.pending()) < 2:
        await asyncio.sleep(0.01)
    approvals.approve(approvals.pending()[0].id, by="support")
    assert "amount: 2" not in await sees("Press Enter")
    os.write(terminal, b"y\n")
    await sees("Approve?", 2)
    assert (await first, len(approvals.pending())) == (1, 1)
    os.write(terminal, b"YES\n")
    assert await second == 2


async def test_without_a_terminal_the_request_waits(desk):
    approvals, pay, sees = desk
    paying = pay(1)
    await sees("no terminal")
    approvals.approve(approvals.pending()[0].id, by="support")
    assert await paying == 1


def test_an_open_question_does_not_hold_up_exit(terminal, store_address):
    script = f"""
import io, threading, time
from openbox_governance import Governance
from openbox_governance.approvals import TerminalPrompt
governance, screen = Governance(policy={POLICY}, store={store_address!r}), io.StringIO()
governance.subscribe(TerminalPrompt(governance, output=screen))
threading.Thread(target=governance.tool(lambda: 1, name="pay"), daemon=True).start()
while "Approve?" not in screen.getvalue():
    time.sleep(0.01)
"""
    done = subprocess.run([sys.executable, "-c", script], stdin=sys.stdin, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "still busy" in done.stderr) == (0, False)
