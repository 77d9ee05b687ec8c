"""Forks agents from a warm process: `crashes.py together|killed STORE`. A tool that runs leaves a line in "ran"."""

import itertools
import os
import random
import signal
import sys
import time
import traceback

from openbox_governance import Governance

RAN = os.open("ran", os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def agent(store, name, numbers, ready):
    with Governance(policy={"rules": []}, store=store, instrument=False) as governance:
        ready()
        for number in numbers:
            with governance.activity("work", {"id": f"{name}-{number}"}):
                os.write(RAN, f"{name}-{number}\n".encode())


def fork(*arguments):
    if pid := os.fork():
        return pid
    try:
        agent(*arguments)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def together(store):
    reading, writing = os.pipe()
    pids = [fork(store, name, range(50), lambda: os.read(reading, 1)) for name in range(4)]
    os.write(writing, b"1234")
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * 4


def killed(store):
    chance = random.Random(4)
    for name in range(100):
        reading, writing = os.pipe()
        pid = fork(store, name, itertools.count(), lambda writing=writing: os.write(writing, b"1"))
        os.close(writing)
        # Most are killed at work, and some while they open the store.
        if name % 5:
            os.read(reading, 1)
        time.sleep(chance.uniform(0, 0.03))
        os.kill(pid, signal.SIGKILL)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL
        os.close(reading)


if __name__ == "__main__":
    agent(":memory:", "warm", range(1), lambda: None)
    os.ftruncate(RAN, 0)
    {"together": together, "killed": killed}[sys.argv[1]](sys.argv[2])
