"""One suite that every adapter must pass, ours or yours.

@pytest.mark.parametrize("name", CHECKS)
async def test_conformance(name):
    await check(MyHarness(), name)
"""

from . import actions, endings, isolation, outputs, pausing, same_policy  # noqa: F401  (they register the checks)
from .scenario import Harness, Pause, Scenario, Seen
from .suite import CHECKS, check

__all__ = ["CHECKS", "Harness", "Pause", "Scenario", "Seen", "check"]
