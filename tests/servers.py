"""Real MariaDB and Redis servers that last for one test session, or one xdist worker."""

import contextlib
import itertools
import os
import socket
import subprocess

import pytest

from tests import needs
from tests.serving import until

_databases = itertools.count()


@contextlib.contextmanager
def _running(home, program, *options):
    """Starts `program` in `home` on a free loopback port, and gives the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = home / "log"
    with log.open("w") as output:
        command = [program, *(option.format(port=port) for option in options)]
        process = subprocess.Popen(command, cwd=home, stdout=output, stderr=output)

    def ready():
        assert process.poll() is None, log.read_text()
        return "ready for connections" in (said := log.read_text()) or "Ready to accept" in said

    try:
        until(ready)
        yield port
    finally:
        process.kill()  # its data is thrown away
        process.wait()


@pytest.fixture(scope="session")
def mariadb_port(tmp_path_factory):
    """With no accounts the server needs no system tables, and so starts in a moment from an empty folder."""
    home = tmp_path_factory.mktemp("mariadb")
    (home / "data").mkdir()
    options = ["--no-defaults", f"--datadir={home / 'data'}", f"--tmpdir={home}", "--socket=socket"]
    options += ["--bind-address=127.0.0.1", "--port={port}", "--skip-grant-tables", "--skip-name-resolve"]
    options += ["--innodb-log-file-size=4M", "--innodb-buffer-pool-size=16M", "--innodb-flush-log-at-trx-commit=0"]
    options += ["--user=root"] if os.geteuid() == 0 else []
    with _running(home, needs.program("mariadbd", "MariaDB"), *options) as port:
        yield port


@pytest.fixture
def mariadb(mariadb_port):
    """The arguments of `pymysql.connect` for a new, empty database."""
    import pymysql

    where, name = {"host": "127.0.0.1", "port": mariadb_port, "user": "root"}, f"test_{next(_databases)}"
    with pymysql.connect(**where, ssl_disabled=True) as connection:
        connection.query(f"CREATE DATABASE {name}")
    return where | {"database": name, "ssl_disabled": True}


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """The arguments of `redis.Redis`."""
    options = ["--bind", "127.0.0.1", "--port", "{port}", "--save", "", "--requirepass", "hunter2"]
    with _running(tmp_path_factory.mktemp("redis"), needs.program("redis-server", "Redis"), *options) as port:
        yield {"host": "127.0.0.1", "port": port, "password": "hunter2"}
