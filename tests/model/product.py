"""The real product, taking the reference model's steps: an agent, an approver and a policy file.

It uses the public API, the HTTP routes and the commands, and never looks at the reference model.
"""

import asyncio
import contextlib
import contextvars
import itertools
import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import yaml

import openbox_governance as openbox
from openbox_governance.approvals import EditRefused, NotWaiting
from openbox_governance.runtimes import Paused, Reply
from tests.authoring.recording import command
from tests.model.values import Start, View
from tests.serving import server_thread

REFUSALS = {
    openbox.GovernanceBlockedError: "blocked",
    openbox.GovernanceHaltError: "halted",
    openbox.ApprovalRejectedError: "rejected",
    openbox.ApprovalExpiredError: "expired",
}
# Only a step that hangs takes this long.
PATIENCE_SECONDS = 20
POLL_SECONDS = 100


class Loop(asyncio.SelectorEventLoop):
    """The agent's event loop. Its clock can be put forward, so that waiting calls poll only when that is needed."""

    ahead = 0

    def time(self):
        return super().time() + self.ahead

    def bring_polls_due(self):
        self.ahead += POLL_SECONDS


class Order:
    def __init__(self, total):
        self.total = total


def arguments(tool, value):
    return {"pay": {"amount": value}, "ship": {"order": Order(value)}}.get(tool, {})


def value_in(args):
    return args["order"].total if "order" in args else args.get("amount", 0)


def kind_of(refusal):
    return next(how for kind, how in REFUSALS.items() if isinstance(refusal, kind))


def policy_text(policy):
    def given(**keys):
        return {name: value for name, value in keys.items() if value}

    rules = [
        given(
            id=rule.id,
            tool=rule.tool,
            verdict=rule.verdict,
            when=rule.over and f"args.amount > {rule.over}",
            after=rule.after,
            expires=rule.expires and f"{rule.expires}m",
            mode=rule.shadow and "shadow",
            limit=(limit := rule.limit)
            and given(
                max=limit.most,
                sum=limit.sums and "args.amount",
                per=limit.per_customer and "context.customer",
                window=limit.window and f"{limit.window}m",
            ),
        )
        for rule in policy.rules
    ]
    return yaml.safe_dump(given(default=policy.default, rules=rules, budgets=policy.budgets))


@dataclass
class AgentRun:
    """A run's task holds its scope open until `ending` is set. Each of its calls is a task in its `context`."""

    start: Start
    parent: "AgentRun | None" = None
    state: str = "starting"
    run_id: str = ""
    tokens: int = 0
    context: contextvars.Context | None = None
    ending: asyncio.Future | None = None
    calls: dict = field(default_factory=dict)
    # The calls that made it pause, each with the key that names it across the pause.
    held: dict = field(default_factory=dict)

    def end(self, how):
        if not self.ending.done():
            self.ending.set_result(how)


class Product:
    def __init__(self, policy, tells_model, *, served, store, home, set_clock):
        self.store, self.home, self.set_clock = store, home, set_clock
        self.runs, self.tasks, self.ran, self.refused, self.ids = {}, [], [], {}, {}
        self.minutes = self.versions = 0
        set_clock(0)
        self.write(policy)
        with contextlib.ExitStack() as stack:
            options = {"policy": home / "openbox.yaml", "store": store}
            self.server = stack.enter_context(server_thread(options["policy"], store)) if served else None
            if served:
                # No route gives or revokes a grant, so that is done on the server's store.
                self.approvals = stack.enter_context(openbox.Governance(**options, instrument=False)).approvals
                options = self.server.options | {"store": home / "agent.db"}
            options |= {"on_approval": "pause", "approval_poll_interval_seconds": POLL_SECONDS}
            options |= {"approval_max_wait_seconds": 10**7}
            options |= {"on_tool_block": "tell_model" if tells_model else "raise"}
            self.governance = stack.enter_context(openbox.Governance(**options))
            if not served:
                self.approvals = self.governance.approvals
            self.loop = stack.enter_context(asyncio.Runner(loop_factory=Loop)).get_loop()
            self.close = stack.pop_all().close

    def view(self):
        waiting = {one["context"]["call"]: (one["rule_id"], one["args"]) for one in self.settle()}
        grants = [(grant.rule_id, grant.tool) for grant in self.approvals.grants()]
        ready = {paused.run_id for paused in self.governance.approvals.resumable()}
        resumable = {n for n, run in self.runs.items() if run.run_id in ready}
        return View(self.ran, self.refused, waiting, {n: run.state for n, run in self.runs.items()}, resumable, grants)

    # The agent's steps

    def start(self, start):
        run = self.runs[start.run] = AgentRun(start)
        scope = self.governance.run_scope("Help.", model="m", can_pause=start.can_pause)
        session = {"session_id": start.session} if start.session else {}
        with self.governance.context(customer=start.customer, **session):
            self.spawn(self.live(run, scope), contextvars.copy_context())
        self.until_answered(start.run)

    def think(self, number, tokens):
        self.spawn(self.ask_model(self.runs[number], tokens), self.runs[number].context)

    def turn(self, calls, keys=None):
        run = self.runs[calls[0].run]
        for call in calls:
            if run.state == "going":
                key = (keys or {}).get(call.number, call.number)
                run.calls[call.number] = self.spawn(self.call_tool(run, call, key), run.context)
                self.until_answered(call.number)
        if run.state == "going" and run.held:
            run.end("paused")

    def resume(self, calls, dropped):
        """If a held call was dropped, the last call takes its key: the runtime has changed that call's arguments."""
        run = self.runs[calls[0].run]
        keys = run.held | ({calls[-1].number: run.held[dropped]} if dropped else {})
        run.state, run.held = "starting", {}
        self.spawn(self.live(run, self.governance.resume_scope(run.run_id, lambda _: None)), contextvars.Context())
        self.until_answered(run.start.run)
        self.turn(calls, keys)
        self.until_withdrawn(dropped)

    def give_up(self, number):
        next(run.calls[number] for run in self.runs.values() if number in run.calls).cancel()
        self.until_withdrawn(number)

    def finish(self, number):
        self.runs[number].end("completed")

    # What people do, and time

    def approve(self, number, edit, grant, minutes):
        args = None if edit is None else {"amount": edit}
        assert self.decide("approve", number, args=args, grant=grant, duration=minutes and 60 * minutes) or edit

    def approve_too_late(self, number):
        assert not self.decide("approve", number)

    def reject(self, number):
        assert self.decide("reject", number)

    def decide(self, decision, number, **given):
        """Whether the decision about the call's latest request was taken."""
        if self.server:
            answer = self.server.post(f"/api/v1/approvals/{self.ids[number]}/{decision}", json=given)
            assert answer.status_code in (200, 409) or "would be refused" in answer.text, answer.text
            return answer.status_code == 200
        with contextlib.suppress(NotWaiting, EditRefused):
            getattr(self.approvals, decision)(self.ids[number], by="ann", **given)
            return True
        return False

    def grant(self, grant):
        what = {"rule": grant.rule} if grant.rule else {"tool": grant.tool, "args": arguments(grant.tool, grant.value)}
        self.approvals.grant(by="ann", session_id=grant.session, duration=grant.minutes and 60 * grant.minutes, **what)

    def revoke(self, index):
        self.approvals.revoke(self.approvals.grants()[index].id, by="ann")

    def stop(self, number):
        run = self.runs[number]
        if self.server and run.state == "going":
            self.server.post(f"/api/v1/runs/{run.run_id}/stop").raise_for_status()
        else:
            self.governance.approvals.cancel(run.run_id)
        if run.state == "going":
            run.end("refused")
        else:
            run.state, run.held = "cancelled", {}

    def reload(self, policy):
        self.catch_up()
        self.check_replay()
        self.write(policy)

    def jump(self, minutes):
        self.catch_up()
        self.minutes += minutes
        self.set_clock(60 * self.minutes)
        self.loop.bring_polls_due()

    def write(self, policy):
        """Each version is kept, so that no two have the same inode."""
        self.versions += 1
        (version := self.home / f"{self.versions}.yaml").write_text(policy_text(policy))
        (self.home / "next").hardlink_to(version)
        (self.home / "next").replace(self.home / "openbox.yaml")

    # The agent

    def spawn(self, work, context):
        self.tasks.append(self.loop.create_task(work, context=context.copy()))
        return self.tasks[-1]

    async def live(self, run, scope):
        """It hands the scope no error, so a refusal that ends the run is one that the scope has raised by itself."""
        run.ending = self.loop.create_future()
        try:
            async with scope as opened:
                if not run.run_id:
                    await self.ask_model(run, run.start.tokens)
                run.run_id, run.context, run.state = opened.run_id, contextvars.copy_context(), "going"
                how = await run.ending
                await self.wind_up(run, how)
                if how == "paused":
                    scope.pause({})
            run.state = how
        except tuple(REFUSALS) as refusal:
            run.state, run.held = kind_of(refusal), {}
            if run.parent and not run.start.caught:
                raise

    async def wind_up(self, run, how):
        if how == "refused":
            with contextlib.suppress(*REFUSALS):
                async with self.governance.activity("look"):
                    self.ran.append("a call after its run was refused")
        for number, task in run.calls.items():
            if number in self.runs:
                self.runs[number].end(how)
            elif how == "completed":
                task.cancel()
        await asyncio.gather(*run.calls.values(), return_exceptions=True)

    async def ask_model(self, run, tokens):
        try:
            async with self.governance.model_call("Help.", model="m") as call:
                call.reply = Reply("Yes.", input_tokens=tokens - 1, output_tokens=1)
                while run.parent:
                    run = run.parent
                run.tokens += tokens
        except tuple(REFUSALS):
            run.end("refused")

    async def call_tool(self, run, call, key):
        started, args = False, arguments(call.tool, call.value)
        try:
            with self.governance.context(call=call.number):
                async with self.governance.activity(call.tool, args, key=str(key)) as activity:
                    started = True
                    self.ran.append((call.number, call.tool, value_in(activity.args)))
                    if call.tool == "delegate":
                        sub_agent = self.runs[call.number] = AgentRun(Start(call.number, caught=call.catches), run)
                        await self.live(sub_agent, self.governance.run_scope("Help.", model="m"))
        except Paused:
            run.held[call.number] = key
        except tuple(REFUSALS) as refusal:
            if not started:
                how = kind_of(refusal)
                # Of several requests that expire at once, any may be the one that ends the run.
                self.refused[call.number] = (how, None if how == "expired" else refusal.rule_id)
            if not refusal.told:
                run.end("refused")

    # Waiting for a step to take its whole effect

    def settle(self):
        """Run the agent until all that it still does is wait for people. Returns the requests that wait."""
        requests = []

        def is_settled():
            if (open_calls := self.calls_if_idle()) is not None:
                requests[:] = self.pending()
                return open_calls <= {request["context"]["call"] for request in requests}
            return False

        self.until(is_settled)
        self.ids |= {request["context"]["call"]: request["id"] for request in requests}
        return requests

    def until_answered(self, number):
        """A cheaper `settle`, for when only this call or run has news."""

        def is_answered():
            open_calls = self.calls_if_idle()
            return open_calls is not None and (number not in open_calls or self.is_pending(number))

        self.until(is_answered)

    def calls_if_idle(self):
        """The calls that are still at their gate, or None if anything else is under way."""
        for task in [task for task in self.tasks if task.done()]:
            self.tasks.remove(task)
            if not task.cancelled():
                task.result()
        going = [run for run in self.runs.values() if run.state in ("starting", "going")]
        if any(run.state == "starting" or run.ending.done() for run in going):
            return None
        calls = {n: run for run in going for n, task in run.calls.items() if not task.done()}
        at_gate = calls.keys() - {run.start.run for run in going}
        asks_model = len(self.tasks) > len(calls) + sum(run.parent is None for run in going)
        is_leaving = any(calls[n].start.can_pause or calls[n].calls[n].cancelling() for n in at_gate)
        return None if asks_model or is_leaving else at_gate

    def is_pending(self, number):
        return any(request["context"]["call"] == number for request in self.pending())

    def pending(self):
        if self.server:
            return self.server.get("/api/v1/approvals").json()
        fields = ("id", "rule_id", "args", "context")
        return [{name: getattr(request, name) for name in fields} for request in self.approvals.pending()]

    def until_withdrawn(self, number):
        """The end of a call reaches a server in the background."""
        if number is not None:
            self.until(lambda: not self.is_pending(number))

    def catch_up(self):
        """A resume and a model's usage reach a server in the background. They must not cross a jump or a reload."""

        def caught_up():
            shown = {run["run_id"]: run for run in self.server.get("/api/v1/runs").json()["runs"]}
            return all(
                (shown[run.run_id]["status"], shown[run.run_id]["tokens"]) == ("running", run.tokens) for run in tops
            )

        if self.server and (tops := [run for run in self.runs.values() if run.state == "going" and not run.parent]):
            self.until(caught_up)

    def until(self, ready):
        async def poll():
            deadline = time.monotonic() + PATIENCE_SECONDS
            for attempt in itertools.count(1):
                await asyncio.sleep(0 if attempt < 3 else 0.001)
                if ready():
                    return
                assert time.monotonic() < deadline, f"The step does not end. The runs: {self.runs}"
                if attempt % 50 == 0:
                    self.loop.bring_polls_due()  # one that was under way at a jump has missed it

        self.loop.run_until_complete(poll())

    # The record

    def command(self, *words):
        outcome = command(*words, "--store", self.store)
        assert not outcome.status, outcome.out + outcome.err
        return outcome.out

    def check_replay(self):
        """Until the first reload, every verdict came from one policy, which must give them all again."""
        if self.versions == 1:
            self.command("policy", "replay", str(self.home / "1.yaml"))

    def check_record(self):
        """Every run has ended by now."""
        self.governance.close()
        assert self.governance.dropped_events == 0
        self.command("audit", "verify")
        self.check_replay()
        by_run, completed = defaultdict(list), set()
        for row in map(json.loads, self.command("audit", "export").splitlines()):
            by_run[row["run_id"]].append(row)
            if row["kind"] == "tool" and row["outcome"] == "completed" and row["name"] != "delegate":
                completed.add((row["context"]["call"], row["input"].get("amount")))
        by_run.pop(None, None)  # grants belong to no run
        assert len(by_run) == len(self.runs)
        for rows in by_run.values():
            kinds = [row["kind"] for row in rows]
            assert (kinds[0], kinds[-1], kinds.count("run_ended")) == ("run_started", "run_ended", 1), kinds
            opened, closed = activities(rows, "tool", "model"), activities(rows, "tool_result", "reply")
            assert closed == Counter(set(opened)), "each row closes exactly once"
        ran = {(number, value if tool == "pay" else None) for number, tool, value in self.ran if tool != "delegate"}
        assert completed == ran, "the record shows the calls that ran, and no others"


def activities(rows, *kinds):
    return Counter(row["body"]["event"]["activity_id"] for row in rows if row["kind"] in kinds)
