"""Us and the peers, side by side, each in an environment of its own. Exits with 1 when a target is missed.

Each side is a worker that does one batch when asked, so the two take turns and meet the same machine.
"""

import argparse
import contextlib
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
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


def rows(folder):
    us, sdk, toolkit = sys.executable, python_of("langchain_sdk", folder), python_of("toolkit", folder)
    for latency, rounds, target in ((0.05, 5, 0.57), (0, 25, 0.5)):
        with worker(us, "server.py", latency) as address:
            url = address().strip()
            sides = in_turn(rounds, (us, "ours.py", "run", url), (sdk, "langchain_sdk.py", url))
        yield f"Time added to a run, server at {latency * 1000:.0f} ms", *sides, target
    for rules, target in ((10, 1.0), (100, 0.25)):
        sides = in_turn(15, (us, "ours.py", "call", rules), (toolkit, "toolkit.py", rules))
        yield f"One embedded call, {rules} rules", *sides, target
    yield (
        "1,000 rules on other tools, against 10",
        *in_turn(15, (us, "ours.py", "decide", 1000), (us, "ours.py", "decide", 10)),
        1.2,
    )
    yield (
        "A turn of 1,000, against a turn of 100",
        *in_turn(3, (us, "ours.py", "turn", 1000), (us, "ours.py", "turn", 100)),
        1.5,
    )
    base, ours, help_ = start_up(
        ["-c", "import openbox_core.runtime"],
        ["-c", "import openbox_governance"],
        ["-m", "openbox_governance", "--help"],
    )
    yield "import openbox_governance", ours, base, 2
    yield "--help", help_, base, 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=HERE / ".peers", help="Where the peers' environments are kept.")
    missed = False
    print(f"{'':42} {'ours':>11} {'against':>11} {'ratio':>6} {'target':>6}")
    for work, ours, other, target in rows(parser.parse_args().peers.resolve()):
        met = ours / other <= target
        missed |= not met
        times = f"{ours * 1000:8.3f} ms {other * 1000:8.3f} ms"
        print(f"{work:42} {times} {ours / other:6.2f} {target:6} {'met' if met else 'MISSED'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
