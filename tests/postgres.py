"""A real PostgreSQL server that lasts for one test session, or one xdist worker."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from tests import needs

QUICK = "-c fsync=off -c max_connections=200 -c autovacuum=off -c jit=off -c wal_level=minimal -c max_wal_senders=0"


class Postgres:
    def __init__(self, binaries, home):
        self.binaries, self._home = binaries, home
        self._numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(home, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = self._url("postgres")
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")

    def start(self, settings=QUICK):
        if not self._running():
            options = f"-h 127.0.0.1 -p {self.port} -k '' {settings}"
            self._run("pg_ctl", "start", "-D", "data", "-w", "-l", "log", "-o", options)

    def stop(self):
        if self._running():
            self._run("pg_ctl", "stop", "-D", "data", "-w", "-m", "fast")

    def restart(self):
        self.stop()
        self.start()

    def kill(self):
        """End every process of this server at once. It recovers from its log at the next `start`."""
        with self.frozen() as pids:
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
        while not all(map(_has_ended, pids)):
            time.sleep(0.01)
        (self._home / "data" / "postmaster.pid").unlink()

    @contextlib.contextmanager
    def frozen(self):
        """Every process of this server is stopped, with its connections open. It gives their ids."""
        pids = [int((self._home / "data" / "postmaster.pid").read_text().split()[0])]
        with contextlib.ExitStack() as stack:
            stack.enter_context(stopped(pids[0]))
            for status in Path("/proc").glob("[0-9]*/status"):
                with contextlib.suppress(OSError):  # it has just ended
                    if f"\nPPid:\t{pids[0]}\n" in status.read_text():
                        stack.enter_context(stopped(int(status.parent.name)))
                        pids.append(int(status.parent.name))
            yield pids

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
        command = [self.binaries / program, *args]
        done = subprocess.run(command, cwd=self._home, user=self._user, env={}, capture_output=True, text=True)
        if done.returncode:
            log = self._home / "log"
            raise RuntimeError(f"{program} failed: {done.stderr}{log.read_text()[-2000:] if log.exists() else ''}")


def _has_ended(pid):
    try:
        return "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def pgbouncer(server, sessions):
    """The URL of a new database behind PgBouncer in transaction mode, whose clients share this many sessions."""
    program = needs.program("pgbouncer", "PgBouncer")
    name = server.new_database().rpartition("/")[2]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = server._home / f"{name}.ini"
    settings.write_text(
        f"[databases]\n{name} = host=127.0.0.1 port={server.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        f"pool_mode = transaction\ndefault_pool_size = {sessions}\n"
    )
    with subprocess.Popen([program, "-q", settings], cwd=server._home, user=server._user) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.01)
            yield f"postgresql://postgres@127.0.0.1:{port}/{name}"
        finally:
            process.kill()


@contextlib.contextmanager
def own_server():
    binaries = Path(needs.program("initdb", "PostgreSQL")).resolve().parent
    # Not under pytest's own directory, which the server's user cannot enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as home:
        server = Postgres(binaries, Path(home))
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    with own_server() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The server, running even if the last test stopped it."""
    postgres_server.start()
    return postgres_server
