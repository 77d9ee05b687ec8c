"""Runs of real governed agents, each of which the record once told wrongly."""

import contextlib
import threading
from dataclasses import replace

import httpx

from openbox_governance.approvals import Approvals
from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.errors import Refusal
from openbox_governance.protocol.reading import read_event
from openbox_governance.store.runs import owner_of
from tests.serving import event, tool_start, until

POLICY = {
    "rules": [
        {"id": "big", "tool": "refund", "when": "args.amount > 100", "verdict": "require_approval", "reason": "Big."},
        {"id": "never", "tool": "wipe", "verdict": "block", "reason": "Nothing is wiped."},
        {"id": "trial", "tool": "lookup", "verdict": "block", "mode": "shadow", "reason": "On trial."},
        {"id": "rude", "event": "prompt", "when": "prompt.contains('idiot')", "verdict": "halt", "reason": "Be kind."},
        {"id": "leak", "event": "tool_result", "tool": "read", "verdict": "halt", "reason": "It leaks."},
    ]
}
REFUSED = contextlib.suppress(Refusal)


def use(governance, tool, result="done", **args):
    with governance.activity(tool, args) as call:
        if isinstance(result, Exception):
            raise result
        call.result = result


@contextlib.contextmanager
def decided(store, decision="approve", **given):
    """Maria decides the request that the block makes."""
    desk = Approvals(store)
    maria = threading.Thread(target=lambda: getattr(desk, decision)(until(desk.pending)[0].id, by="maria", **given))
    maria.start()
    try:
        yield
    finally:
        maria.join()


def edited(governance, store):
    edit = decided(store, args={"amount": 150}, reason="Only the damaged part.")
    with edit, governance.context(customer=42), governance.run_scope(prompt="Refund order 7.") as run:
        use(governance, "refund", amount=600)
    return run.run_id


def approved_and_failed(governance, store):
    with governance.run_scope() as run, decided(store), contextlib.suppress(ValueError):
        use(governance, "refund", ValueError("The bank is closed."), amount=600)
    return run.run_id


def rejected(governance, store):
    with REFUSED, decided(store, "reject", reason="No receipt."), governance.run_scope() as run:
        use(governance, "refund", amount=600)
    return run.run_id


def small_results(governance, web):
    with governance.run_scope() as run:
        for result in (0, False, [], ""):
            use(governance, "count", result)
        with governance.context(order="A-7"), governance.activity("fetch"):
            httpx.get(f"{web.url}/orders", trust_env=False, verify=False)
    return run.run_id


def delegated(governance):
    scope = governance.run_scope
    with REFUSED, scope(agent_name="Lead") as run, governance.activity("delegate"), scope(agent_name="Cleaner"):
        use(governance, "wipe")
    return run.run_id


def two_customers(governance):
    """Customer 1's call is allowed, and customer 2's is blocked."""
    with REFUSED, governance.run_scope() as run:
        with governance.context(customer=1, region="north"):
            use(governance, "lookup")
        with governance.context(customer=2, region="south"):
            use(governance, "wipe")
    return run.run_id


def halted_on_prompt(governance):
    with REFUSED, governance.run_scope(prompt="You idiot."):
        pass


def halted_on_result(governance):
    with REFUSED, governance.run_scope() as run:
        use(governance, "read", "secret")
    return run.run_id


def with_a_model(governance, known=None):
    with governance.run_scope(prompt="Hello", model=known) as run, governance.model_call("Hello", model="gpt") as call:
        call.reply = replace(call.reply, text="Hi", input_tokens=12, output_tokens=3)
    return run.run_id


def write_calls(store, count, args=lambda number: {"n": number}, wipes=(), run_id="run"):
    """An open run of this many calls, as the key named "agent" would send them. Those in `wipes` are blocked."""
    sent = []
    for number in range(count):
        name, about = "wipe" if number in wipes else "count", {"run_id": run_id, "activity_id": f"call-{number}"}
        sent.append(tool_start(name, args(number), **about))
        if name == "count":
            sent.append(event("ActivityCompleted", activity_type=name, status="completed", **about))
    Engine(LivePolicy(POLICY), store).evaluate_all([(read_event(each), owner_of("agent")) for each in sent])
