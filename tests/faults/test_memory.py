"""A process that is short of memory refuses a large call, and lives on."""

import subprocess
import sys

import pytest

from openbox_governance.audit import Filter, search
from openbox_governance.store import records

SHORT_OF_MEMORY = """
import resource, sys
from openbox_governance import Governance
from openbox_governance.audit import verify
from openbox_governance.errors import Refusal
from openbox_governance.store import open_store

governance = Governance(policy={"rules": [{"id": "no", "tool": "delete", "verdict": "block"}]}, store="store.db")
write = governance.tool(name="write")(lambda text: None)
write("small")
for text in ("x" * 9_000_000, "\\u4e2d" * 3_000_000):
    for megabytes in (5, 20, 40, 80):
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, resource.RLIM_INFINITY))
        try:
            write(text)
            print("ran")
        except Refusal:
            print("refused")
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
write("small")
governance.close()
assert verify(open_store("store.db")).ok
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_large_argument_with_little_memory_left_is_refused_or_runs_and_never_crashes():
    done = subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = done.stdout.split()
    assert len(outcomes) == 8 and outcomes[0] == "refused"


@pytest.mark.parametrize("times", [1, 20_000])
@pytest.mark.parametrize("value", ['中😀\0"\\\n', "\\\udc80", 2**200, 1e-7])
def test_a_body_reads_back_the_same_whatever_its_size(store, value, times):
    body = {"values": [value] * times}
    with store.write() as tx:
        records.append(tx, 0, records.Entry("run", "key", "note", None, None, None, body))
    assert next(search(store, Filter())).body == body
