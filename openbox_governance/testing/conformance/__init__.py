"""One suite that every adapter must pass, ours or yours.

@pytest.mark.parametrize("name", CHECKS)
async def test_conformance(name):
    await check(MyHarness(), name)

A harness that also has a `chat` method can run `CHAT_CHECKS`.
"""

# Importing them registers their checks.
from . import actions, chats, endings, isolation, outputs, pausing, reversible, same_policy  # noqa: F401
from .scenario import Harness, Pause, Scenario, Seen
from .suite import CHAT_CHECKS, CHECKS, check

__all__ = ["CHAT_CHECKS", "CHECKS", "Harness", "Pause", "Scenario", "Seen", "check"]
