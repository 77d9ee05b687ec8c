import pytest


@pytest.fixture(autouse=True)
def whole_record(fake_core, governance):
    """Every test here also proves that each row and run was closed, before the governance is."""
    yield
    assert not governance._kernel.open_runs
    fake_core.assert_closed()
