import functools
import gc
import os
import sys
import time

import pytest
import typer.main

from openbox_governance import hooks
from openbox_governance.hooks import patches
from openbox_governance.store import open_store

pytest_plugins = [
    "openbox_governance.testing.fixtures",
    "tests.needs",
    "tests.browsing",
    "tests.gated",
    "tests.web",
    "tests.postgres",
    "tests.serving",
    "tests.servers",
]

# These are most of the loaded modules. The tests in tests/hooks need no file or process hook inside them.
RUNTIME_PACKAGES = (
    *("agents", "anthropic", "google", "langchain", "langgraph", "langsmith", "mcp", "openai", "openprogram"),
    *("opentelemetry", "pydantic", "hypothesis", "playwright"),
)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """Keep the developer's OpenBox settings, policy file and store out of every test."""
    for name in [name for name in os.environ if name.startswith("OPENBOX_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def brief_retries(monkeypatch):
    """Many tests leave their server or store broken, and need not wait for it to come back."""
    monkeypatch.setattr("openbox_governance.transport.sender.RETRY_AT_CLOSE_SECONDS", 0.1)
    monkeypatch.setattr("openbox_governance.transport.embedded._RETRY_PAUSES", (0.001,))


@pytest.fixture(autouse=True)
def warm_hooks(request, monkeypatch):
    """Installing the hooks reads every loaded module, so they stay in, except for the tests that are about them."""
    about_hooks = request.path.parent.name in ("hooks", "openprogram") or "traps" in request.path.name
    (hooks.uninstall if about_hooks else hooks.install)("the tests")
    if request.path.parent.name == "hooks" and request.path.name != "test_patches.py":
        monkeypatch.setattr(patches, "_UNPATCHED_MODULES", request.getfixturevalue("modules_not_to_read"))


@pytest.fixture(scope="session")
def modules_not_to_read():
    return {*patches._UNPATCHED_MODULES, *(name for name in sys.modules.copy() if name.startswith(RUNTIME_PACKAGES))}


@pytest.fixture(autouse=True, scope="session")
def commands_built_once():
    """Typer builds the whole tree of commands at each call, which takes longer than most commands do."""
    cached = functools.cache(typer.main.get_command)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("typer.main.get_command", cached)
        patch.setattr("typer.testing._get_command", cached)
        yield


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all the runtimes' modules


def pytest_configure(config):
    gc.set_threshold(20_000, 10, 10)  # at the default of 700, the imports alone set off many full collections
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
def store(store_address):
    with open_store(store_address) as store:
        yield store


@pytest.fixture
def jump(monkeypatch):
    """Set the wall clock this many seconds from the truth."""
    real, offset = time.time_ns, [0]
    monkeypatch.setattr(time, "time_ns", lambda: real() + offset[-1] * 10**9)
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
    return offset.append
