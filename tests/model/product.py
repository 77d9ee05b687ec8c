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
from dataclasses import asdict, dataclass, field, replace

import httpx
import yaml

import openbox_governance as openbox
from openbox_governance.approvals import CannotResume, EditRefused, NotQualified, NotWaiting
from openbox_governance.runtimes import Paused, Reply
from openbox_governance.store import keys
from tests.authoring.recording import command
from tests.identity_provider import csrf_of
from tests.local.deciding import await_policy, fetch_now, is_delivered
from tests.model.values import ADDRESSES, HAS_OWN_FILE, PAGES, PEOPLE, SIGNS_IN, UNLINKED, Freeze, Start, View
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
AGENTS = ("support", "sales")
DOMAIN = "@example.com"
# Not the kind `email`, which would also mask the approvers' addresses in the context.
ADDRESS = {"name": "email_address", "pattern": "[a-z]+@customer[.]example"}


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
    if tool == "send":
        return {"to": value[0], "note": value[1]}
    return {"pay": {"amount": value}, "find": {"page": value}, "ship": {"order": Order(value)}}.get(tool, {})


def value_in(args):
    if "to" in args:
        return args["to"], args["note"]
    return args["order"].total if "order" in args else args.get("amount", args.get("page", 0))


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
            when=f"args.amount > {rule.over}" if rule.over else rule.when,
            after=rule.after,
            expires=rule.expires and f"{rule.expires}m",
            mode=rule.shadow and "shadow",
            approvers=(named := rule.approvers)
            and given(count=named.count, **{"from": named.groups, "not": named.not_requester and "context.requester"}),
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
    document = given(default=policy.default, rules=rules, budgets=policy.budgets, groups=policy.groups)
    if policy.restores is not None:
        restore = ["reply", *({"tool": "send", "args": [name]} for name in policy.restores)]
        document["redact"] = [{"find": [ADDRESS], "in": ["prompt", "tool_result"], "restore": restore}]
    return yaml.safe_dump(document)


def shown(request):
    def names(people):
        return sorted(name.removesuffix(DOMAIN) for name in people)

    rules = [(r["rule_id"], r["count"], names(r["approved_by"]), names(r["may_approve"])) for r in request["rules"]]
    return request["args"], request["revision"], rules


@dataclass
class AgentRun:
    """A run's task holds its scope open until `ending` is set. Each of its calls is a task in its `context`."""

    start: Start
    governance: openbox.Governance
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
    def __init__(self, policy, own_policy, tells_model, checkpoints, *, engine, store, home, set_clock, sign_on=None):
        """`sign_on` is an identity provider, and the server's options for it. People then go by their addresses."""
        self.provider, with_provider = sign_on or (None, {})
        served, self.is_local = engine != "embedded", engine == "local"
        self.local_verdicts = 0
        self.domain, self.console = DOMAIN if sign_on else "", None
        self.store, self.home, self.set_clock = store, home, set_clock
        self.runs, self.tasks, self.ran, self.refused, self.taken = {}, [], [], {}, []
        self.requests, self.grant_ids, self.agents, self.read = {}, {}, {}, {}
        self.minutes = self.versions = 0
        self.has_reloaded = False
        set_clock(0)
        self.write(policy)
        if own_policy:
            self.write(own_policy, own=True)
        policy_for = {HAS_OWN_FILE: home / "own.yaml"} if own_policy else {}
        with contextlib.ExitStack() as stack:
            embedded = {"policy": home / "openbox.yaml", "store": store}
            self.server = (
                stack.enter_context(
                    server_thread(embedded["policy"], store, policy_for, share_policy=self.is_local, **with_provider)
                )
                if served
                else None
            )
            options = {"on_approval": "pause", "approval_poll_interval_seconds": POLL_SECONDS}
            options |= {"approval_max_wait_seconds": 10**7, "on_tool_block": "tell_model" if tells_model else "raise"}
            for name in AGENTS:
                own = self.client_options(name, checkpoints) if served else embedded | {"agent_name": name}
                self.agents[name] = stack.enter_context(openbox.Governance(**own, **options))
                if self.is_local:
                    await_policy(self.agents[name])
            if sign_on:
                self.keys = {UNLINKED: self.server.new_key("ann" + DOMAIN, "approver")}
                with self.server.store.write() as tx:
                    self.keys |= {name: keys.create(tx, "laptop", "approver", name + DOMAIN)[1] for name in PEOPLE}
                self.console = stack.enter_context(
                    httpx.Client(base_url=self.server.url, trust_env=False, verify=False)
                )
            elif served:
                self.keys = {person: self.server.new_key(person, "approver") for person in PEOPLE}
            # No route gives or revokes a grant, so that is done on the server's store.
            self.desk = stack.enter_context(openbox.Governance(**embedded, instrument=False))
            self.approvals = self.desk.approvals
            self.loop = stack.enter_context(asyncio.Runner(loop_factory=Loop)).get_loop()
            self.close = stack.pop_all().close

    def client_options(self, name, checkpoints):
        options = {
            "api_url": self.server.url,
            "api_key": self.server.new_key(name, "agent"),
            "checkpoints": checkpoints,
        }
        if self.is_local:
            options |= {"decide": "local", "policy_max_age_seconds": 10**8}
        return options | ({"store": self.home / f"{name}.db"} if checkpoints == "local" or self.is_local else {})

    def let_agents_hear(self):
        """The stated delay of a change of policy, a stop or a freeze passes."""
        for governance in self.agents.values() if self.is_local else ():
            fetch_now(governance)

    def view(self):
        waiting = {request["context"]["call"]: shown(request) for request in self.settle()}
        states = {n: run.state for n, run in self.runs.items()}
        in_use = {run.governance for run in self.runs.values() if run.start.can_pause}
        ready = {paused.run_id for governance in in_use for paused in governance.approvals.resumable()}
        resumable = {n for n, run in self.runs.items() if run.run_id in ready}
        grants = [(grant.rule_id, grant.tool) for grant in self.grants()]
        freezes = [Freeze(each.agent, each.tool, each.context.get("customer")) for each in self.desk.freezes.list()]
        return View(self.ran, self.refused, waiting, states, resumable, grants, freezes, self.taken, self.read)

    def grants(self):
        """In the order in which they first appeared, whoever's part has run out since."""
        found = {grant.id: grant for grant in self.approvals.grants()}
        self.grant_ids |= dict.fromkeys(found)
        return [found[each] for each in self.grant_ids if each in found]

    # The agent's steps

    def start(self, start):
        run = self.runs[start.run] = AgentRun(start, self.agents[start.agent])
        scope = run.governance.run_scope(start.prompt, model="m", can_pause=start.can_pause)
        session = {"session_id": start.session} if start.session else {}
        with run.governance.context(customer=start.customer, requester=start.requester + self.domain, **session):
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
        self.spawn(self.live(run, run.governance.resume_scope(run.run_id, lambda _: None)), contextvars.Context())
        self.until_answered(run.start.run)
        self.turn(calls, keys)
        self.until_withdrawn(dropped)

    def give_up(self, number):
        next(run.calls[number] for run in self.runs.values() if number in run.calls).cancel()
        self.until_withdrawn(number)

    def finish(self, number):
        self.runs[number].end("completed")

    # What people do, and time

    def approve(self, number, yes):
        edit = yes.edit and arguments(self.requests[number]["tool"], yes.edit)
        given = {"args": edit, "grant": yes.grant, "revision": yes.revision}
        self.vote("approve", number, yes.by, duration=yes.minutes and 60 * yes.minutes, **given)

    def approve_too_late(self, number):
        self.vote("approve", number, "ann")

    def reject(self, number, by):
        self.vote("reject", number, by)

    def vote(self, decision, number, by, **given):
        """On the call's latest request."""
        request = self.requests[number]
        if self.server:
            path = f"/approvals/{request['id']}/{decision}"
            if self.provider and by == SIGNS_IN:
                if given.get("args") and given["revision"] is None:  # an edit is typed on a page that is up to date
                    shown = self.approvals.find(request["id"])
                    given["revision"] = shown and shown.revision
                answer = self.send_form(path, **given)
            else:
                answer = self.server.post(f"/api/v1{path}", self.keys[by], json=given)
            is_bad_edit = "would be refused" in answer.text or "write the value itself" in answer.text
            assert answer.status_code in (200, 303, 403, 409) or is_bad_edit, answer.text
            self.taken.append(answer.status_code < 400)
            return
        try:
            getattr(self.agents[request["identity"]].approvals, decision)(request["id"], by=by, **given)
            self.taken.append(True)
        except (NotWaiting, NotQualified, EditRefused):
            self.taken.append(False)

    def send_form(self, path, args=None, grant=None, revision=None, duration=None):
        if not self.console.cookies:
            self.provider.sign_in(self.console, SIGNS_IN + DOMAIN)
            self.csrf = csrf_of(self.console)
        form = {
            "csrf": self.csrf,
            "revision": revision,
            "step": len(self.taken),  # the very same form, sent again, would be taken for a double tap
            "grant": grant and f"{grant}-{'hour' if duration else 'session'}",
        }
        return self.console.post(path, data=form | ({"args": json.dumps(args)} if args else {}))

    def grant(self, grant):
        what = {"rule": grant.rule} if grant.rule else {"tool": grant.tool, "args": arguments(grant.tool, grant.value)}
        duration = grant.minutes and 60 * grant.minutes
        self.approvals.grant(by=grant.by + self.domain, session_id=grant.session, duration=duration, **what)

    def revoke(self, index):
        self.approvals.revoke(self.grants()[index].id, by="ann")

    def freeze(self, freeze):
        """Each run that it is meant to halt then tries to go on."""
        self.catch_up()
        given = {
            "agent": freeze.agent,
            "tool": freeze.tool,
            "context": freeze.customer and {"customer": freeze.customer},
        }
        given |= {"all": freeze == Freeze(), "reason": "An incident."}
        if self.server:
            self.server.post("/api/v1/freezes", json=given).raise_for_status()
        else:
            self.desk.freezes.add(by="ann", **given)
        self.let_agents_hear()
        for run in [] if freeze.tool else self.runs.values():
            is_named = (freeze.agent or run.start.agent).lower() == run.start.agent
            if is_named and freeze.customer in (None, run.start.customer) and not run.parent:
                if run.state == "paused":
                    self.loop.run_until_complete(self.resume_in_vain(run))
                else:
                    run.end("refused")

    def lift(self, index):
        freeze_id = self.desk.freezes.list()[index].id
        if self.server:
            self.server.post(f"/api/v1/freezes/{freeze_id}/lift").raise_for_status()
        else:
            self.desk.freezes.lift(freeze_id, by="ann")
        self.let_agents_hear()

    def stop(self, number):
        run = self.runs[number]
        if self.server and run.state == "going":
            self.until_delivered()
            self.server.post(f"/api/v1/runs/{run.run_id}/stop").raise_for_status()
            self.let_agents_hear()
        else:
            run.governance.approvals.cancel(run.run_id)
        if run.state == "going":
            run.end("refused")
        else:
            run.state, run.held = "cancelled", {}

    def reload(self, policy, own=False):
        self.catch_up()
        self.check_replay()
        self.write(policy, own)
        self.has_reloaded = True
        self.let_agents_hear()
        self.poll()

    def poll(self):
        self.loop.bring_polls_due()
        self.loop.run_until_complete(asyncio.sleep(0.002))

    def jump(self, minutes):
        self.catch_up()
        self.minutes += minutes
        self.set_clock(60 * self.minutes)
        if self.console:
            self.console.cookies.clear()  # the session may have run out
        self.loop.bring_polls_due()

    def write(self, policy, own=False):
        """Each version is kept, so that no two have the same inode."""
        self.versions += 1
        groups = {group: tuple(name + self.domain for name in names) for group, names in policy.groups.items()}
        policy = replace(policy, groups=groups)
        (version := self.home / f"{self.versions}.yaml").write_text(policy_text(policy))
        (self.home / "next").hardlink_to(version)
        (self.home / "next").replace(self.home / ("own.yaml" if own else "openbox.yaml"))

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
                    await self.ask_model(run, run.start.tokens, run.start.prompt)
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

    async def resume_in_vain(self, run):
        with contextlib.suppress(CannotResume, openbox.GovernanceHaltError):
            async with run.governance.resume_scope(run.run_id, lambda _: None), run.governance.activity("look"):
                self.ran.append("a call after its paused run was frozen")
        run.state, run.held = "cancelled", {}

    async def wind_up(self, run, how):
        if how == "refused":
            with contextlib.suppress(*REFUSALS):
                async with run.governance.activity("look"):
                    self.ran.append("a call after its run was refused")
        for number, task in run.calls.items():
            if number in self.runs:
                self.runs[number].end(how)
            elif how == "completed":
                task.cancel()
        await asyncio.gather(*run.calls.values(), return_exceptions=True)

    async def ask_model(self, run, tokens, prompt=Start.prompt):
        try:
            async with run.governance.model_call(prompt, model="m") as call:
                if prompt != Start.prompt:
                    self.read[run.start.run] = call.masked(prompt)
                call.reply = Reply("Yes.", input_tokens=tokens - 1, output_tokens=1)
                while run.parent:
                    run = run.parent
                run.tokens += tokens
        except tuple(REFUSALS):
            run.end("refused")

    async def call_tool(self, run, call, key):
        started, args = False, arguments(call.tool, call.value)
        try:
            with run.governance.context(call=call.number):
                async with run.governance.activity(call.tool, args, key=str(key)) as activity:
                    started = True
                    self.ran.append((call.number, call.tool, value := value_in(activity.args)))
                    if call.tool in ("find", "send"):
                        activity.result = PAGES[value] if call.tool == "find" else value[0]
                    elif call.tool == "delegate":
                        start = Start(call.number, caught=call.catches)
                        sub_agent = self.runs[call.number] = AgentRun(start, run.governance, run)
                        await self.live(sub_agent, run.governance.run_scope("Help.", model="m"))
            if call.tool in ("find", "send"):
                self.read[call.number] = activity.result
        except Paused:
            run.held[call.number] = key
        except tuple(REFUSALS) as refusal:
            if not started:
                how = kind_of(refusal)
                # Of several requests that expire at once, any may be the one that ends the run.
                rule = None if how == "expired" else refusal.rule_id
                self.refused[call.number] = (how, rule and rule.partition(":")[0])  # without a freeze's id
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
        self.requests |= {request["context"]["call"]: request for request in requests}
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
        return list(map(asdict, self.approvals.pending()))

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

        self.until_delivered()
        if self.server and (tops := [run for run in self.runs.values() if run.state == "going" and not run.parent]):
            self.until(caught_up)

    def until_delivered(self):
        """The server judges a local start as it arrives, so it would dispute one that crossed a change."""
        if self.is_local:
            self.until(lambda: all(map(is_delivered, self.agents.values())))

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
        if not self.has_reloaded:
            self.command("policy", "replay", str(self.home / "1.yaml"))

    def check_record(self):
        """Every run has ended by now."""
        for governance in self.agents.values():
            governance.close()
            assert governance.dropped_events == 0
        self.command("audit", "verify")
        self.check_replay()
        by_run, completed = defaultdict(list), set()
        for row in map(json.loads, self.command("audit", "export").splitlines()):
            assert not any(address in repr(row) for address in ADDRESSES), f"a masked value is in the record: {row}"
            by_run[row["run_id"]].append(row)
            assert "disputed" not in row["body"], f"the server would not have given this verdict: {row}"
            self.local_verdicts += "local" in row["body"]
            if row["kind"] == "tool" and row["outcome"] == "completed" and row["name"] != "delegate":
                completed.add((row["context"]["call"], row["input"].get("amount")))
        by_run.pop(None, None)  # grants and freezes belong to no run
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
