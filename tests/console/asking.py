"""Requests for the tests of the inbox."""

import html
import re

from openbox_governance.approvals import Approvals
from tests.serving import tool_start

POLICY = {
    "default": "allow",
    "redact": [{"find": ["email"], "in": ["record"]}],
    "groups": {"finance": ["maria", "omar", "li"]},
    "rules": [
        {"id": "ask", "tool": "pay*", "verdict": "require_approval", "reason": "Payments need a person."},
        {
            "id": "large",
            "tool": "pay_large",
            "verdict": "require_approval",
            "reason": "Two people.",
            "approvers": {"from": "finance", "count": 2, "not": "context.requester"},
        },
        {
            "id": "cap",
            "tool": "pay_capped",
            "limit": {"max": 1, "window": "1d"},
            "verdict": "block",
            "reason": "Spent.",
        },
    ],
}


def ask(served, args=None, tool="pay", requester="sam", **said):
    """Returns the request's id. It has a run of its own, which `run_of` gives."""
    run_id = f"run-{len(Approvals(served.store).history(limit=1000))}"
    metadata = {"gates_again": "after_edit", "context": {"session_id": "chat", "requester": requester}} | said
    return served.evaluate(tool_start(tool, args or {"amount": 900}, run_id, metadata=metadata)).json()["approval_id"]


def run_of(served, request):
    return Approvals(served.store).read(request).run_id


def poll(served, request):
    return served.poll(run_of(served, request), request).json()


def cards_in(reply):
    return re.findall(r'<article[^>]* id="request-(\w+)"', reply.text)


def problem_in(reply):
    return html.unescape(re.search('id="problem"[^>]*>([^<]*)', reply.text)[1])
