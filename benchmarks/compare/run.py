"""Prints each target for speed with what is measured. Exits with 1 when one is missed.

Each peer has an environment of its own. Each side is a worker that does one batch when asked, so the two take turns
and meet the same machine.
"""

import argparse
import contextlib
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import batching, deciding_locally, postgres_verdicts, repeats

HERE = Path(__file__).parent
SCALES = {"ms": 1000, "/s": 1, "MB": 1e-6}
PEERS = {
    "langchain_sdk": ["openbox-langchain-sdk-python==1.0.0", "langchain==1.7.*"],
    "toolkit": ["agent-governance-toolkit-core==5.0.0"],
}


def python_of(peer, folder):
    python, ready = folder / peer / "bin" / "python", folder / peer / "ready"
    if not ready.exists():
        print(f"Installing {PEERS[peer][0]} into {folder / peer}.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder / peer], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[peer]], check=True)
        ready.touch()
    return python


@contextlib.contextmanager
def worker(python, script, *args):
    """A function that has the worker do one batch, and returns the line that it answers with."""
    command = [python, "-W", "ignore", HERE / script, *map(str, args)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=folder) as process,
    ):

        def batch():
            print(file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise SystemExit(f"{script} failed.")
            return line

        yield batch


def in_turn(rounds, *sides):
    """Each side's median, after a round to warm up."""
    with contextlib.ExitStack() as stack:
        batches = [stack.enter_context(worker(*side)) for side in sides]
        samples = [[float(batch()) for batch in batches] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def start_up(*commands):
    def cpu_seconds(arguments):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    samples = [[cpu_seconds(command) for command in commands] for _ in range(7)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


class Row(NamedTuple):
    """The ratio of `ours` to `against` must be at most `target`, or with `at_least` no lower. None only informs."""

    work: str
    ours: float
    against: float
    target: float | None
    unit: str = "ms"
    at_least: bool = False

    @property
    def is_missed(self):
        ratio = self.ours / self.against
        return self.target is not None and (ratio < self.target if self.at_least else ratio > self.target)

    def __str__(self):
        figures = (f"{figure * SCALES[self.unit]:9.3f} {self.unit:2}" for figure in (self.ours, self.against))
        result = "" if self.target is None else f"{self.target:6} {'MISSED' if self.is_missed else 'met'}"
        return f"{self.work:50} {' '.join(figures)} {self.ours / self.against:6.2f} {result}"


def rows(folder):
    us, sdk, toolkit = sys.executable, python_of("langchain_sdk", folder), python_of("toolkit", folder)
    returned, recorded, round_trip = deciding_locally.measure()
    yield Row("A run, deciding locally, against a round trip", returned, round_trip, 2)
    yield Row("  until the server has all of it", recorded, round_trip, None)
    yield Row("A run, asking the server, against a round trip", *batching.measure(), 22)
    yield Row("  with a budget of tokens, which gates each reply", *batching.measure(3, "tokens: 100000"), None)
    for latency, rounds, target in ((0.05, 5, 0.57), (0, 41, 0.7)):
        with worker(us, "server.py", latency) as address:
            url = address().strip()
            sides = in_turn(rounds, (us, "ours.py", "run", url), (sdk, "langchain_sdk.py", url))
        yield Row(f"A run, plain v1 server at {latency * 1000:.0f} ms, against the SDK", *sides, target)
    yield Row("Verdicts on PostgreSQL, against SQLite", *postgres_verdicts.measure(), 0.55, "/s", at_least=True)
    yield Row("A folded statement, against a tool call", *repeats.folded_statement(), 0.1)
    yield Row("The store after 20,000 of them", *repeats.folded_store(), 1, "MB")
    for rules, target in ((10, 0.8), (100, 0.2)):
        sides = (us, "ours.py", "call", rules), (us, "ours.py", "store", 1), (toolkit, "toolkit.py", rules)
        ours, floor, theirs = in_turn(15, *sides)
        yield Row(f"An embedded call, {rules} rules, against the toolkit", ours, theirs, target)
        yield Row("  its writes to the store alone", floor, theirs, None)
    sides = in_turn(15, (us, "ours.py", "decide", 1000), (us, "ours.py", "decide", 10))
    yield Row("1,000 rules on other tools, against 10", *sides, 1.2)
    sides = in_turn(3, (us, "ours.py", "turn", 1000), (us, "ours.py", "turn", 100))
    yield Row("A turn of 1,000, against a turn of 100", *sides, 1.5)
    base, ours, help_ = start_up(
        ["-c", "import openbox_core.runtime"],
        ["-c", "import openbox_governance"],
        ["-m", "openbox_governance", "--help"],
    )
    yield Row("import openbox_governance", ours, base, 2)
    yield Row("--help", help_, base, 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=HERE / ".peers", help="Where the peers' environments are kept.")
    missed = False
    print(f"{'':50} {'ours':>12} {'against':>12} {'ratio':>6} {'target':>6}")
    for row in rows(parser.parse_args().peers.resolve()):
        missed |= row.is_missed
        print(row, flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
