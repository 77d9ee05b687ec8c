import os
import pty
import subprocess
import sys

import pytest

DEMO = [sys.executable, "-m", "openbox_governance", "demo"]


def demo(stdin):
    return subprocess.run(DEMO, stdin=stdin, capture_output=True, text=True, check=True).stdout


def test_without_a_terminal_the_demo_refuses_the_refund():
    shown = demo(subprocess.DEVNULL)
    assert "scripted" in shown
    assert "no terminal" in shown
    assert any("lookup_order" in line and "allow" in line for line in shown.splitlines())
    assert any("send_email" in line and "block" in line for line in shown.splitlines())
    assert "Emails sent: 0. Refunded: 0." in shown
    assert os.listdir() == []


@pytest.mark.parametrize(("typed", "refunded"), [(b"y\n", 250), (b"n\n", 0), (b"\n", 0)])
def test_the_refund_runs_only_after_a_yes_at_the_terminal(typed, refunded):
    ours, theirs = pty.openpty()
    try:
        os.write(ours, typed)
        assert f"Emails sent: 0. Refunded: {refunded}." in demo(theirs)
    finally:
        os.close(ours)
        os.close(theirs)
