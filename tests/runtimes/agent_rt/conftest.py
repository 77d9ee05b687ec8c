import pytest


@pytest.fixture(autouse=True)
def always_whole(whole_record):
    """Every test here ends with a whole record."""
