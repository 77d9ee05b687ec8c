"""A real PostgreSQL server that lasts for one test session, or one xdist worker."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest


class Postgres:
    def __init__(self, binaries, home):
        self._binaries, self._home = binaries, home
        self._numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(home, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = self._url("postgres")
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")

    def start(self):
        if not self._running():
            options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off -c max_connections=200 -c autovacuum=off"
            self._run("pg_ctl", "start", "-D", "data", "-w", "-l", "log", "-o", options)

    def stop(self):
        if self._running():
            self._run("pg_ctl", "stop", "-D", "data", "-w", "-m", "fast")

    def restart(self):
        self.stop()
        self.start()

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self._run("createdb", f"--maintenance-db={self.url}", name)
        return self._url(name)

    def new_schema(self):
        """The URL of a new, empty schema, which is much cheaper than a database."""
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _running(self):
        return (self._home / "data" / "postmaster.pid").exists()

    def _run(self, program, *args):
        command = [self._binaries / program, *args]
        done = subprocess.run(command, cwd=self._home, user=self._user, env={}, capture_output=True, text=True)
        if done.returncode:
            log = self._home / "log"
            raise RuntimeError(f"{program} failed: {done.stderr}{log.read_text()[-2000:] if log.exists() else ''}")


@pytest.fixture(scope="session")
def postgres_server():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not found:
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing("PostgreSQL is not installed. Install Debian's postgresql package.")
    # Not under pytest's own directory, which the server's user cannot enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as home:
        server = Postgres(found[-1].parent, Path(home))
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture
def postgres(postgres_server):
    """The server, running even if the last test stopped it."""
    postgres_server.start()
    return postgres_server
