"""Hooks on database drivers. SQLAlchemy needs none, because its statements pass through a driver."""

from functools import partial

from ..patches import Patches
from . import asyncpg, native, psycopg, psycopg2, pymysql, redis, sqlite
from .sqlite import GovernedConnection

__all__ = ["GovernedConnection", "install"]


def install(patches: Patches) -> None:
    sqlite.install(patches)
    for module, hook in (
        ("psycopg", psycopg.install),
        ("psycopg2", psycopg2.install),
        ("asyncpg", asyncpg.install),
        ("pymysql", pymysql.install),
        ("MySQLdb.connections", native.install_on_mysqldb),
        ("mysql.connector.connection_cext", native.install_on_connector),
        ("redis.connection", redis.install_on_connections),
        ("redis.asyncio.connection", redis.install_on_connections),
        ("redis.client", redis.install_on_clients),
        ("redis.asyncio.client", redis.install_on_clients),
    ):
        patches.when_imported(module, partial(hook, patches))
