import pytest

from openbox_governance import Governance


@pytest.fixture
def record(store_address):
    return lambda **policy: Governance(policy={"version": 1, **policy}, store=store_address)
