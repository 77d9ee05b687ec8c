import asyncio
import json
import subprocess
import sys
from contextlib import ExitStack
from decimal import localcontext
from pathlib import Path

import pytest

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.store import facts
from tests.waiting import pending


def capped(*others, **limit):
    return {"rules": [{"id": "cap", "tool": "pay", "limit": limit, "verdict": "block"}, *others]}


def paid(governance, amount=1, **context):
    try:
        with governance.context(**context), governance.activity("pay", {"amount": amount}):
            return True
    except GovernanceBlockedError:
        return False


def test_amounts_add_up_exactly_for_each_account(store_address):
    policy = capped(sum="args.amount", per="context.customer", max=100.3)
    with Governance(policy=policy, store=store_address) as governance, localcontext(prec=2):
        steps = [(100.1, 42), (0.3, "42"), (-5, 42), (0.2, "42"), (0.01, 42), (100, 43)]
        assert [paid(governance, n, customer=who) for n, who in steps] == [True, False, False, True, False, True]


def test_only_calls_that_the_rule_selects_and_that_run_are_counted(store_address):
    policy = capped({"id": "odd", "when": "args.amount == 13", "verdict": "block"}, max=2)
    policy["rules"][0]["when"] = "args.amount > 10"
    with Governance(policy=policy, store=store_address) as governance:
        assert [n for n in (1, 13, 20, 2, 21, 22, 3) if paid(governance, n)] == [1, 20, 2, 21, 3]


def test_an_amount_leaves_the_window(store_address, monkeypatch):
    start, outcomes = facts.now(), []
    with Governance(policy=capped(window="24h", max=2), store=store_address) as governance:
        for hour in (0, 12, 23, 25, 26, 37):
            monkeypatch.setattr(facts, "now", lambda hour=hour: start + hour * 3600 * 10**6)
            outcomes.append(paid(governance))
    assert outcomes == [True, True, False, True, False, True]


async def test_approvals_that_wait_together_cannot_pass_a_limit(store_address):
    policy = capped({"id": "ask", "verdict": "require_approval"}, sum="args.amount", max=200)
    async with Governance(policy=policy, store=store_address) as governance, asyncio.timeout(20):
        ran = []

        @governance.tool
        async def pay(amount):
            ran.append(amount)

        both = asyncio.gather(pay(150), pay(150), return_exceptions=True)
        for request in await pending(governance, 2):
            governance.approvals.approve(request.id, by="finance")
        [refusal] = filter(None, await both)
    assert ran == [150] and "cap" in str(refusal)


RACER = """
import json, sys
from openbox_governance import Governance, GovernanceBlockedError
with Governance(policy=json.loads(sys.argv[1]), store=sys.argv[2]) as governance:
    print(flush=True)
    input()
    for _ in range(40):
        try:
            with governance.activity("pay", {"amount": 3}):
                print("paid")
        except GovernanceBlockedError:
            pass
"""


@pytest.mark.timeout(120)
def test_four_processes_racing_for_one_limit_never_pass_it(store_address):
    command = [sys.executable, "-c", RACER, json.dumps(capped(sum="args.amount", max=200)), store_address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[2]}
    with ExitStack() as stack:
        racers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(4)]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            print(file=racer.stdin, flush=True)
        assert sum(racer.stdout.read().count("paid") for racer in racers) == 66
    assert [racer.returncode for racer in racers] == [0] * 4
