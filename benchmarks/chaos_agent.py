"""One agent of `chaos.py`. It works until it reads a line, and closes when its input ends.

Its journal says what really ran, and is written by the tools themselves.
"""

import asyncio
import itertools
import json
import os
import random
import sys
import time
from pathlib import Path

from openbox_governance import Governance
from openbox_governance.errors import NoVerdict, Refusal
from openbox_governance.runtimes.kit import Paused

# Shorter than many of the faults, so that gates time out.
TIMEOUT_SECONDS = 2
PAUSE_SECONDS = 0.5
CAP = 20
ADDRESS = "kim@example.com"
POLICY = f"""
version: 1
rules:
  - {{id: cap, tool: [pay, wire], limit: {{sum: args.amount, per: args.account, max: {CAP}}}, verdict: block}}
  - {{id: ask, tool: wire, verdict: require_approval}}
  - {{id: never, tool: wipe, verdict: block}}
  - {{id: no-secrets, event: tool_result, tool: look_up, when: result.contains("secret"), verdict: block}}
  - {{id: keep-out, event: file, when: file.path.endsWith(".forbidden"), verdict: block}}
redact:
  - {{find: [email], in: [tool_result]}}
"""


class Agent:
    def __init__(self, governance, home, name, seed):
        self.governance, self.home, self.name = governance, home, name
        self.random, self.numbers = random.Random(f"{seed} {name}"), itertools.count()
        self.journal = os.open(home / f"{name}.journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(self, what, **fields):
        os.write(self.journal, json.dumps({"what": what, **fields}).encode() + b"\n")

    def arguments(self, **more):
        """All agents share an account, which changes every few seconds so that many are filled."""
        account = f"account-{int(time.time() / 4)}"
        return {
            "id": f"{self.name}-{next(self.numbers)}",
            "account": account,
            "amount": self.random.randint(1, 5),
            **more,
        }

    async def call(self, tool, args, says="done", inside=None, key=None):
        began = False
        try:
            async with self.governance.activity(tool, args, key=key) as call:
                began = True
                self.note("ran", tool=tool, **call.args)
                await asyncio.sleep(self.random.random() / 5)
                if inside:
                    await inside()
                call.result = f"{args['id']} {says}"
                self.note("returned", id=args["id"], result=call.result)
        except Refusal as refusal:
            self.note("refused", id=args["id"], began=began, error=type(refusal).__name__, rule=refusal.rule_id)
            raise
        self.note("handed on", id=args["id"], result=call.result)

    async def pay(self):
        await self.call("pay", self.arguments())

    async def look_up(self):
        await self.call("look_up", self.arguments(), self.random.choice([ADDRESS] * 3 + ["secret"]))

    async def wipe(self):
        await self.call("wipe", self.arguments())

    async def wire(self):
        await self.call("wire", self.arguments(is_wanted=self.random.random() < 0.8))

    async def save(self):
        args = self.arguments()
        path = self.home / (args["id"] + self.random.choice([".saved"] * 3 + [".forbidden"]))
        await self.call("save", args, inside=lambda: asyncio.to_thread(path.write_text, "text"))

    async def delegate(self):
        await self.call("delegate", self.arguments(), inside=lambda: self.run([self.pay, self.look_up]))

    async def together(self):
        await asyncio.gather(self.pay(), self.pay(), self.look_up(), return_exceptions=True)

    async def run(self, steps):
        async with self.governance.run_scope("Go on.", model="scripted") as run:
            self.note("run", run_id=run.run_id)
            async with self.governance.model_call("Go on.", model="scripted"):
                pass
            for step in steps:
                await step()

    async def run_that_pauses(self):
        args = self.arguments(is_wanted=self.random.random() < 0.8, pauses=True)
        scope = self.governance.run_scope(can_pause=True)
        while True:
            async with scope as run:
                self.note("run", run_id=run.run_id)
                try:
                    return await self.call("wire", args, key="call")
                except Paused:
                    scope.pause({})
            self.note("paused", id=args["id"])
            await asyncio.sleep(self.random.random() / 2)
            scope = self.governance.resume_scope(run.run_id, lambda _: None)

    async def work(self, stop):
        steps = [self.pay, self.pay, self.look_up, self.wire, self.save, self.delegate, self.together] * 3 + [self.wipe]
        pause = PAUSE_SECONDS
        while not stop.done():
            try:
                await (self.run_that_pauses() if self.random.random() < 0.3 else self.run(self.random.sample(steps, 4)))
                pause = PAUSE_SECONDS
            except Refusal as refusal:
                # Each refused run adds three events to the backlog, so an agent that never backs off is an overload.
                pause = min(2 * pause, 32 * PAUSE_SECONDS) if isinstance(refusal, NoVerdict) else PAUSE_SECONDS
            await asyncio.wait([stop], timeout=self.random.uniform(0, pause))


async def main(url, home, name, seed):
    options = {"timeout_seconds": TIMEOUT_SECONDS, "on_approval": "pause", "approval_poll_interval_seconds": 0.2}
    async with Governance(api_url=url, store=home / f"{name}.db", **options) as governance:
        agent = Agent(governance, home, name, seed)
        stop = asyncio.create_task(asyncio.to_thread(sys.stdin.readline))
        await asyncio.gather(agent.work(stop), agent.work(stop))
        agent.note("stopped")
        await asyncio.to_thread(sys.stdin.read)
    agent.note("closed", dropped=governance.dropped_events)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:]))
