"""One machine of `races.py`: a process that starts and resumes runs when it is told to.

Each round has a journal, which the machines and their tools write.
"""

import contextlib
import json
import logging
import multiprocessing
import os
import time

from openbox_core.errors import OpenBoxError

from openbox_governance import Governance
from openbox_governance.runtimes.kit import Paused

# A machine that was killed is forked anew from a process that has done the imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])
TOOL_SECONDS = 0.05


class Machine:
    def __init__(self, url, key):
        self.options = {"api_url": url, "api_key": key}
        self.start()

    def start(self):
        self.pipe, theirs = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=serve, args=(theirs, self.options))
        self.process.start()
        theirs.close()
        self.pipe.recv()

    def kill(self):
        self.process.kill()
        self.process.join()

    def work(self, journal, call, run_id=None):
        """Start the run, or resume it. Returns "paused", "completed", "killed" or an error's name and text."""
        try:
            self.pipe.send((journal, call, run_id))
            assert self.pipe.poll(120), "A machine hangs."
            return self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            assert self.process.exitcode == -9, "A machine ended by itself."
            self.pipe.close()
            self.start()
            return "killed"


def serve(pipe, options):
    logging.disable(logging.WARNING)
    options |= {"on_approval": "pause", "checkpoints": "server", "approval_poll_interval_seconds": 0.03}
    with Governance(**options, instrument=False) as governance, contextlib.suppress(EOFError):
        pipe.send("ready")
        while True:
            try:
                pipe.send(turn(governance, *pipe.recv()))
            except OpenBoxError as error:
                pipe.send(f"{type(error).__name__}: {error}")


def turn(governance, journal, call, run_id):
    def note(what, **fields):
        with journal.open("a") as file:
            file.write(json.dumps({"what": what, "at": time.time(), "pid": os.getpid(), **fields}) + "\n")

    if run_id:
        scope = governance.resume_scope(run_id, lambda _: None)
    else:
        scope = governance.run_scope(can_pause=call["can_pause"])
    with governance.context(**call["context"]), scope as run:
        note("resumed" if run_id else "started", run_id=run.run_id)
        asked_at = time.time()
        try:
            with governance.activity(call["tool"], call["args"], key="call") as activity:
                note("ran", args=activity.args, asked_at=asked_at)
                time.sleep(TOOL_SECONDS)
        except Paused:
            scope.pause({})
            return "paused"
    return "completed"
