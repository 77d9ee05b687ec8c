"""A rule that cannot bite in this process gives one warning."""

import importlib
import sys
import warnings
from pathlib import Path
from types import ModuleType

import pytest
import wrapt

from openbox_governance import Governance, GovernanceBlockedError
from tests.hooks.databases import in_tool

pytestmark = pytest.mark.only_on("sqlite", "the store plays no part")


def rule(event):
    return {"id": event, "event": event, "verdict": "block"}


@pytest.fixture
def load(monkeypatch):
    """Imports a module with a driver's name, which opens a socket as that driver does."""
    monkeypatch.syspath_prepend(Path.cwd())
    Path("pg8000.py").write_text("import socket\ndef connect(*address): socket.create_connection(address).close()")
    importlib.invalidate_caches()
    yield lambda: importlib.import_module("pg8000")
    sys.modules.pop("pg8000", None)


@pytest.fixture(params=["embedded", "served"])
def build(request, serving):
    def governance(*events, **options):
        policy = {"rules": list(map(rule, events))}
        source = serving(policy).options if request.param == "served" else {"policy": policy, "store": ":memory:"}
        return Governance(**source, **options)

    return governance


async def warnings_from(governance, work=list, times=2):
    with warnings.catch_warnings(record=True) as caught, governance:
        warnings.simplefilter("always")
        for _ in range(times):
            await in_tool(governance, work)
    return [str(warning.message) for warning in caught if warning.category is UserWarning]


async def test_a_db_rule_and_a_driver_with_no_hook_give_one_warning(build, load):
    assert [said for said in await warnings_from(build("db")) if "pg8000" in said] == []
    load()
    assert len([said for said in await warnings_from(build("db")) if "through pg8000" in said]) == 1
    assert await warnings_from(build("http")) == []


async def test_a_driver_that_the_last_tool_imports_is_noticed(build, load):
    assert [said for said in await warnings_from(build("db"), lambda: load() and None, times=1) if "pg8000" in said]


async def test_host_rules_judge_the_connection_of_a_driver_with_no_hook(build, load, web):
    with build("http") as governance, pytest.raises(GovernanceBlockedError):
        await in_tool(governance, load().connect, "127.0.0.1", web.port)
    assert web.untouched


NATIVE = {
    "MySQLdb.connections": (
        "_mysql = None\nclass Connection:\n def __init__(self, *args, **kwargs): pass",
        lambda module: module.Connection("db.test", port=1),
    ),
    "mysql.connector.connection_cext": (
        "class CMySQLConnection:\n unix_socket, server_host, server_port = None, 'db.test', 1\n"
        " def _open_connection(self): pass",
        lambda module: module.CMySQLConnection()._open_connection(),
    ),
}


@pytest.mark.parametrize("name", NATIVE)
async def test_host_rules_judge_a_mysql_connection_that_is_made_in_c(name, monkeypatch, store_address):
    """The module has the shape of the driver's, and like it opens no socket that Python can see."""
    source, connect = NATIVE[name]
    monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
    exec(source, vars(module))
    only_there = rule("http") | {"when": 'http.url == "tcp://db.test:1/"'}
    with Governance(policy={"rules": [only_there]}, store=store_address) as governance:
        wrapt.notify_module_loaded(module)
        with pytest.raises(GovernanceBlockedError):
            await in_tool(governance, connect, module)


async def test_rules_for_work_inside_tools_give_one_warning_without_instrument(build):
    (said,) = await warnings_from(build("http", "db", "file", "process", instrument=False))
    assert "http, db, file, process rules" in said and "instrument=False" in said
    assert await warnings_from(build(instrument=False)) == []


async def test_a_warning_that_is_set_to_raise_costs_no_result(build, caplog):
    with warnings.catch_warnings(), build("file", instrument=False) as governance:
        warnings.simplefilter("error", UserWarning)
        assert await in_tool(governance, lambda: 7) == 7
    assert "instrument=False" in caplog.text
