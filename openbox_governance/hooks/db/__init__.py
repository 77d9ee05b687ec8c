"""Hooks on database drivers. SQLAlchemy needs none, because its statements pass through a driver."""

from ..patches import Patches
from . import asyncpg, psycopg, sqlite
from .sqlite import GovernedConnection

__all__ = ["GovernedConnection", "install"]


def install(patches: Patches) -> None:
    sqlite.install(patches)
    patches.when_imported("psycopg", lambda module: psycopg.install(patches, module))
    patches.when_imported("asyncpg", lambda module: asyncpg.install(patches, module))
