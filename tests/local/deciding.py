"""An agent that decides locally, beside a real server, and what the record then says of it."""

import json

from openbox_governance import Governance, GovernanceBlockedError, GovernanceHaltError
from openbox_governance.audit import Filter, export_rows
from openbox_governance.runtimes import Reply
from tests.serving import until

# With this age, nothing is fetched in the background while a test lasts.
AN_HOUR = 3600


def local_agent(served, **options):
    """It holds its policy already."""
    usual = {"decide": "local", "instrument": False, "policy_max_age_seconds": AN_HOUR, "on_tool_block": "tell_model"}
    governance = Governance(**served.options | usual | options)
    await_policy(governance)
    return governance


def await_policy(governance):
    governance._kernel.judge.wake()
    until(lambda: governance._kernel.judge.held.latest)


def fetch_now(governance):
    """Stands for the wait until the next fetch."""
    kernel = governance._kernel
    kernel.outbox.request("", lambda _: kernel.judge.held.fetch()).result(30)


def is_delivered(governance):
    return not governance._kernel.outbox._backlog._by_run


def use(governance, tool, result=None, **args):
    """The arguments that the tool ran with, or how it was refused."""
    kernel = governance._kernel
    # The record's order between runs is otherwise open, since a local run does not wait at its end.
    until(lambda: set(kernel.outbox._backlog._by_run) <= {run.run_id for run in list(kernel.open_runs)})
    try:
        with governance.activity(tool, args) as call:
            call.result = result
    except GovernanceHaltError as refusal:
        return f"halt {refusal.rule_id}"
    except GovernanceBlockedError as refusal:
        return f"block {refusal.rule_id}"
    return dict(call.args)


def think(governance, prompt="Help.", tokens=10, model="m"):
    with governance.model_call(prompt, model=model) as call:
        call.reply = Reply("Yes.", input_tokens=tokens - 1, output_tokens=1)
    return call.masked(prompt)


def rows(served, *kinds):
    found = json.loads(json.dumps(list(export_rows(served.store, Filter()))))
    return [row for row in found if row["kind"] in kinds]


def deciders(served, *kinds):
    """Who gave each verdict, in the order of the record: "agent", "server", or "disputed"."""
    return [
        (row["name"], "disputed" if "disputed" in row["body"] else "agent" if "local" in row["body"] else "server")
        for row in rows(served, *kinds or ["tool"])
    ]
