import os

import pytest

pytest_plugins = ["openbox_governance.testing.fixtures", "tests.gated", "tests.web", "tests.postgres", "tests.serving"]


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """Keep the developer's OpenBox settings, policy file and store out of every test."""
    for name in [name for name in os.environ if name.startswith("OPENBOX_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


def pytest_configure(config):
    config.addinivalue_line("markers", "only_on(store, why): run on sqlite or on postgresql, and not on both")


def pytest_generate_tests(metafunc):
    if "store_address" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only_on")
        metafunc.parametrize("store_address", only.args[:1] if only else ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def store_address(request, tmp_path):
    """An empty store. A test runs on both kinds unless it is marked `only_on(kind, why)`."""
    if request.param == "sqlite":
        return str(tmp_path / "store" / "governance.db")
    return request.getfixturevalue("postgres").new_schema()


@pytest.fixture
def measured_children(monkeypatch, request):
    """Count a child process towards coverage. Only where code runs nowhere else, since tracing slows it greatly."""
    if request.config.getoption("cov_source", None):
        monkeypatch.setenv("COVERAGE_PROCESS_START", str(request.config.rootpath / "pyproject.toml"))
        monkeypatch.setenv("COVERAGE_FILE", str(request.config.rootpath / ".coverage"))
