"""Run the command, and make records with real governed calls."""

import contextlib
import io
import json
from dataclasses import dataclass
from unittest import mock

from openbox_governance import OpenBoxError
from openbox_governance.cli import main

MASKS = {"redact": [{"find": ["email", "ip"], "in": ["record"]}]}


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def command(*words):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with mock.patch("sys.argv", ["x", *words]), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as leaving:
            return Outcome(leaving.code, out.buffer.getvalue().decode(), err.getvalue())


def call(governance, tool, args=None, result=None):
    """Whether the call went ahead."""
    try:
        with governance.activity(tool, args) as activity:
            activity.result = result
    except OpenBoxError:
        return False
    return True


def answer_requests(governance, approve=lambda request: True):
    def answer(_):
        for request in governance.approvals.pending():
            decide = governance.approvals.approve if approve(request) else governance.approvals.reject
            decide(request.id, by="tester")

    governance.subscribe(answer)
