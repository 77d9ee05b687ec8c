import pytest

from openbox_governance import Governance
from openbox_governance.testing import FakeCore


@pytest.fixture
def govern(tmp_path):
    made = []

    def make(policy=None, **options):
        made.append(Governance(store=tmp_path / "store.db", **({"policy": policy} if policy else {}), **options))
        return made[-1]

    yield make
    for governance in made:
        governance.close()


@pytest.fixture
def core(govern):
    with FakeCore() as core:
        yield core
        core.assert_closed()
