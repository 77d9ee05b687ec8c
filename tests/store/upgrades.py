"""Forks processes that upgrade a store of format 1: `python -m tests.store.upgrades SCENARIO STORE`."""

import itertools
import json
import os
import signal
import sys
import time
import traceback
from collections import Counter

from openbox_governance.audit import verify
from openbox_governance.store import migrate_store, open_store, postgres, sqlite_connection
from tests.audit.trail import append
from tests.store import format_1


def fork(work, *arguments):
    if pid := os.fork():
        return pid
    try:
        work(*arguments)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def die_at(point, address):
    """Upgrade, and be killed at this one of the points before and after each statement, commit and close."""
    points, last = itertools.count(), None

    def watched(method):
        def run(owner, *arguments):
            nonlocal last
            # Between two statements of one connection there is one point, and it came after the first.
            if last != (owner, method) and next(points) == point:
                os.kill(os.getpid(), signal.SIGKILL)
            result, last = method(owner, *arguments), (owner, method)
            if next(points) == point:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return run

    connection = sqlite_connection.Connection
    for owner, name in (
        *((connection, "execute"), (connection, "commit"), (connection, "close")),
        *((postgres.PostgresTransaction, "execute"),),
    ):
        setattr(owner, name, watched(getattr(owner, name)))
    migrate_store(address)


class Kills:
    """Checks what each kill leaves: the old store or the new one, to the last row."""

    def __init__(self, address):
        self.address, self.left = address, Counter()
        self.old = format_1.contents_of(format_1.make(address))
        started = time.monotonic()
        os.waitpid(fork(migrate_store, address), 0)
        self.seconds = time.monotonic() - started
        self.new = format_1.contents_of(address)
        format_1.make(address)

    def check(self, pid):
        """Whether the process was killed before it could finish."""
        status = os.waitpid(pid, 0)[1]
        assert status in (0, signal.SIGKILL)
        if "://" in self.address:
            # A commit that was sent may still be under way. This lock is free once it has ended.
            database = postgres.PostgresDatabase(self.address)
            with database.write() as tx:
                tx.lock("schema")
            database.close()
        found = format_1.contents_of(self.address)
        assert found in (self.old, self.new)
        if status:
            self.left["old" if found == self.old else "new"] += 1
        # A store that is still old stays as the kill left it, for the next process to upgrade.
        if found == self.new:
            with open_store(self.address) as store:
                assert verify(store, format_1.HEAD).ok
            format_1.make(self.address)
        return bool(status)


def at_each_point(address):
    kills = Kills(address)
    point = 0
    while kills.check(fork(die_at, point, address)):
        point += 1
    return kills.left


def at_any_moment(address, count=60):
    """These kills can land inside a statement, a commit or a checkpoint."""
    kills = Kills(address)
    for moment in range(int(count)):
        pid = fork(migrate_store, address)
        time.sleep(kills.seconds * moment / int(count))
        os.kill(pid, signal.SIGKILL)
        kills.check(pid)
    return kills.left


def together(address):
    """Each process stays open until all have written, as replicas would."""
    (start, go), (written, wrote), (stop, end) = os.pipe(), os.pipe(), os.pipe()

    def replica():
        os.read(start, 1)
        try:
            store = open_store(address)
            append(store, 1)
        finally:
            os.write(wrote, b"1")
        os.read(stop, 1)

    pids = [fork(replica) for _ in range(8)]
    os.write(go, b"1" * len(pids))
    for _ in pids:
        os.read(written, 1)
    os.write(end, b"1" * len(pids))
    return [os.waitpid(pid, 0)[1] for pid in pids]


if __name__ == "__main__":
    scenarios = {scenario.__name__: scenario for scenario in (at_each_point, at_any_moment, together)}
    sys.stdout.write(json.dumps(scenarios[sys.argv[1]](*sys.argv[2:])))
