"""Seconds for one call through `govern()` of agent-governance-toolkit-core, with its trail in memory."""

import json
import sys
import time

from agentmesh.governance import GovernanceDenied, govern

CALLS = 200

rules = [
    {"name": f"r{n}", "condition": f"amount.value > {1000 + n} and currency.value == 'EUR'", "action": "deny"}
    for n in range(int(sys.argv[1]))
]
policy = {"apiVersion": "governance.toolkit/v1", "name": "p", "default_action": "allow", "rules": rules}
pay = govern(lambda amount, currency: "paid", policy=json.dumps(policy, indent=1))

try:
    pay(amount=10**6, currency="EUR")
    raise SystemExit("The rules do not bite, so this would measure nothing.")
except GovernanceDenied:
    pass

for _ in sys.stdin:
    began = time.perf_counter()
    for _ in range(CALLS):
        pay(amount=5, currency="EUR")
    print((time.perf_counter() - began) / CALLS, flush=True)
