"""An application that uses only the first release's API, so that it runs under that release and under every later one.

`python either_version.py STEP OPTIONS_AS_JSON` prints what the step saw, as JSON.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import httpx
from agent_rt import AgentConfig, AgentLoop, ContentPart, ModelMessage, ModelSettings, ToolDefinition, ToolRegistry

from openbox_governance import OpenBoxAgentRTGovernance
from openbox_governance.testing import ScriptedModel, call

AGENT = AgentConfig("support", "Help the customer.", ModelSettings(model="scripted"))
PAUSING = [call("payees"), call("pay", to="landlord", amount=500), "Paid."]


def user(text):
    return [ModelMessage("user", (ContentPart("text", text=text),))]


class Application:
    def __init__(self, governance):
        self.governance, self.ran, self.tools = governance, [], ToolRegistry()
        for name in ("payees", "pay", "wipe", "leak", "save", "research", "ship", "mail"):
            self.tools.register(ToolDefinition(name, name, {"type": "object"}), handler=self.handler(name))

    def handler(self, name):
        async def handle(args, _token=None):
            if name == "save":
                await asyncio.to_thread(Path(args["path"]).write_text, "saved")
            if name == "research":
                await self.loop([call("payees"), "Found."]).run(AGENT, user("Look it up."))
            self.ran.append([name, dict(args)])
            return "landlord" if name == "payees" else "done, says b@example.com"

        return handle

    def loop(self, steps):
        self.model = ScriptedModel(steps)
        return self.governance.govern_loop(AgentLoop(self.model, tool_registry=self.tools))

    async def turn(self, *steps, prompt="Go.", earlier=(), resume=None, **context):
        """How it ended, the tools that ran, and the last request's texts."""
        loop, self.ran = self.loop([*steps, "Done."]), []
        try:
            with self.governance.context(**context):
                going = loop.resume(AGENT, resume) if resume else loop.run(AGENT, [*earlier, *user(prompt)])
                self.result = await going
            ended = self.result.termination_reason
        except Exception as error:
            ended = f"{type(error).__name__} {getattr(error, 'rule_id', error)}"
        messages = [message for request in self.model.requests[-1:] for message in request.messages[1:]]
        return [ended, self.ran, [part.text for message in messages for part in message.content if part.text]]


async def plain(app):
    seen = {
        "allow": await app.turn(call("payees"), call("pay", to="landlord", amount=20), customer=41),
        "block": await app.turn(call("wipe")),
        "halt": await app.turn(call("leak")),
        "unvouched": await app.turn(call("pay", to="stranger", amount=1), customer=42),
        "sub-agent": await app.turn(call("research")),
        "work": await app.turn(call("save", path="notes.txt"), call("save", path="secret.txt")),
        "limit": await app.turn(call("payees"), *[call("pay", to="landlord", amount=90)] * 8, customer=43),
        "mask": await app.turn(call("mail", card="4111 1111 1111 1111"), prompt="I am a@example.com", session_id="c"),
    }
    # The script goes by the number of replies in the chat, and the first turn had two.
    seen["second turn"] = await app.turn("", "", call("payees"), earlier=app.result.messages[1:], session_id="c")
    return seen | {"secret written": Path("secret.txt").exists()}


async def decide(action, **body):
    headers = {"authorization": f"Bearer {os.environ['APPROVER']}"}
    async with httpx.AsyncClient(base_url=OPTIONS["api_url"], headers=headers) as client:
        while not (waiting := (await client.get("/api/v1/approvals")).json()):
            await asyncio.sleep(0.05)
        (await client.post(f"/api/v1/approvals/{waiting[0]['id']}/{action}", json=body)).raise_for_status()


async def waiting(app):
    seen = {}
    for name, action, body in (("yes", "approve", {}), ("edit", "approve", {"args": {"n": 2}}), ("no", "reject", {})):
        seen[name], _ = await asyncio.gather(app.turn(call("ship", n=1)), decide(action, **body))
    return seen


async def pause(app):
    return await app.turn(*PAUSING, prompt="I am a@example.com", session_id="chat-42", customer=42)


async def resume(app):
    if "api_url" in OPTIONS:
        await decide("approve")
    return [await app.turn(*PAUSING, resume=run.run_id) for run in app.governance.approvals.resumable()]


async def fill(app):
    """Leaves two paused runs, of which one is approved, and grants of both kinds."""
    approvals = app.governance.approvals
    await plain(app)
    await app.turn(call("ship", n=1))
    approvals.reject(*app.result.approval_ids, by="finance", reason="Not this.")
    await app.turn(call("ship", n=1), resume=app.result.run_id)
    await pause(app)
    approvals.approve(*app.result.approval_ids, by="finance")
    await app.turn(*PAUSING, prompt="I am a@example.com", customer=44)
    approvals.grant(rule="ship", session_id="night", by="finance")
    approvals.grant(tool="ship", args={"n": 7}, duration=3600, by="finance")


async def go_on(app):
    pay = [call("payees"), call("pay", to="landlord", amount=60), call("pay", to="landlord", amount=1)]
    return {
        "resumed": await resume(app),
        "total": (await app.turn(*pay, customer=43))[:2],
        "granted": [
            (await app.turn(call("ship", n=n), session_id=s))[0] for n, s in ((1, "night"), (7, "a"), (8, "b"))
        ],
    }


async def main(step):
    async with OpenBoxAgentRTGovernance(approval_poll_interval_seconds=0.05, **OPTIONS) as governance:
        print(json.dumps(await globals()[step](Application(governance))))


if __name__ == "__main__":
    OPTIONS = json.loads(sys.argv[2])
    asyncio.run(main(sys.argv[1]))
