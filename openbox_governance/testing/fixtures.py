"""Fixtures for pytest. Enable them with `pytest_plugins = ["openbox_governance.testing.fixtures"]`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from .fake_core import FakeCore

if TYPE_CHECKING:
    from openbox_governance import OpenBoxAgentRTGovernance


@pytest.fixture
def fake_core() -> Iterator[FakeCore]:
    """A running fake policy server, which allows everything until it is given rules."""
    with FakeCore() as core:
        yield core


@pytest.fixture
def governance(fake_core: FakeCore) -> Iterator["OpenBoxAgentRTGovernance"]:
    """Governance for Agent-RT that gets its verdicts from `fake_core`."""
    from openbox_governance import OpenBoxAgentRTGovernance

    instance = OpenBoxAgentRTGovernance(**fake_core.options)
    yield instance
    instance.close()
