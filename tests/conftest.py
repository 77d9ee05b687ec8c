import os

import pytest

pytest_plugins = ["openbox_governance.testing.fixtures", "tests.gated", "tests.web", "tests.postgres", "tests.serving"]


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """Keep the developer's OpenBox settings, policy file and store out of every test."""
    for name in [name for name in os.environ if name.startswith("OPENBOX_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store_address(tmp_path):
    return str(tmp_path / "store" / "governance.db")
