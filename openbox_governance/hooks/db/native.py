"""Hooks on the MySQL drivers that are written in C. Host rules judge their connections, but no statement is seen."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from ...run.operation import activities_for
from ..http.sockets import Address, connection_to
from ..patches import Function, Patches


def install_on_mysqldb(patches: Patches, module: ModuleType) -> None:
    # After `pymysql.install_as_MySQLdb()` this can be PyMySQL's module under another name.
    if "_mysql" in vars(module):
        patches.wrap(module.Connection, "__init__", partial(_gate, _from_arguments))


def install_on_connector(patches: Patches, module: ModuleType) -> None:
    patches.wrap(module.CMySQLConnection, "_open_connection", partial(_gate, _from_settings))


def _from_arguments(connection: object, /, *args: object, **kwargs: object) -> Address | None:
    given = dict(zip(("host", "user", "password", "database", "port"), args, strict=False)) | kwargs
    # The C library reaches "localhost" through a Unix socket.
    return None if given.get("host") in (None, "", "localhost") else (given["host"], given.get("port") or 3306)


def _from_settings(connection: Any) -> Address | None:
    return None if connection.unix_socket else (connection.server_host, connection.server_port)


def _gate(address_in: Callable[..., Address | None], original: Function) -> Function:
    def connect(*args: Any, **kwargs: Any) -> Any:
        if not (activities := activities_for("http")) or (address := address_in(*args, **kwargs)) is None:
            return original(*args, **kwargs)
        with connection_to(activities, *address):
            return original(*args, **kwargs)

    return connect
