"""What may run, as the guide describes it. It imports nothing from the package.

Runs and calls are named by numbers, and a sub-agent by the number of the call that opened it. Time is in minutes.
`reached` counts the cases that came up, so that the test can tell that it tried them.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

from tests.model.values import Call, Grant, Policy, Rule, Start, View

WEEK = 7 * 24 * 60


@dataclass(eq=False)
class Run:
    start: Start
    parent: "Run | None" = None
    state: str = "going"  # or "paused", "completed", "cancelled", or the refusal that ended it
    # The top run's totals include its sub-agents'.
    totals: Counter = field(default_factory=Counter)

    @property
    def line(self):
        return [self, *(self.parent.line if self.parent else [])]

    @property
    def top(self):
        return self.line[-1]


@dataclass
class Request:
    call: Call  # as the agent made it
    value: int  # as it stands, after any edit
    asks: list[str]  # the rules that the approver is shown
    answered: set[str]  # the rules that have had a person's yes for this value
    expires: float
    state: str = "pending"
    edited: bool = False


class Reference:
    def __init__(self, policy: Policy, tells_model: bool):
        self.policy, self.tells_model, self.now = policy, tells_model, 0
        self.runs: dict[int, Run] = {}
        self.requests: dict[int, Request] = {}  # by call, until the call has its answer
        self.grants: list[tuple[Grant, float]] = []  # each with its end
        self.charges = []  # (rule, account, time, amount)
        self.used = set()  # (top run or session, tool)
        self.ran, self.refused, self.decided = [], {}, set()
        self.last_number, self.reached = 0, Counter()

    def view(self):
        waiting = {n: (r.asks[0], r.call.shown(r.value)) for n, r in self.requests.items() if r.state == "pending"}
        grants = [(grant.rule, grant.tool) for grant, _ in self.grants]
        states = {n: run.state for n, run in self.runs.items()}
        undecided = {self.requests[n].call.run for n in waiting}
        resumable = {n for n, state in states.items() if state == "paused"} - undecided
        return View(list(self.ran), dict(self.refused), waiting, states, resumable, grants)

    # The agent's steps

    def start(self, start):
        self.runs[start.run], self.last_number = Run(start), start.run
        self.think(start.run, start.tokens)

    def think(self, number, tokens):
        run = self.runs[number]
        if budget := self.passed_budget(run, "model_calls"):
            self.end(run, "halted", budget)
        else:
            run.top.totals.update(model_calls=1, tokens=tokens)

    def turn(self, calls):
        """Make the calls one after another. A call that is held from before a pause gets its answer."""
        run, self.last_number = self.runs[calls[0].run], max(self.last_number, calls[-1].number)
        for call in calls:
            if run.state == "going" and call.number in self.requests:
                self.learn(self.requests[call.number])
            elif run.state == "going" and self.has_paused_duplicate(call):
                self.refuse(call, "blocked", None, "duplicate of a paused call")
            elif run.state == "going":
                self.gate(call, call.value, set())
        if run.state == "going" and run.start.can_pause and self.requests_of(run):
            run.state = "paused"

    def resume(self, calls, dropped):
        self.runs[calls[0].run].state = "going"
        self.reached["arguments changed in a pause"] += dropped is not None
        self.give_up(dropped)
        self.turn(calls)

    def give_up(self, number):
        self.requests.pop(number, None)

    def finish(self, number):
        self.end(self.runs[number], "completed")

    # What people do, and time

    def approve(self, number, edit, grant, minutes):
        request = self.requests[number]
        call = request.call
        if edit not in (None, request.value) and self.judge(call, edit)[0]:
            self.reached["edit refused"] += 1
            return
        self.decide(request, "approved")
        if edit not in (None, request.value):
            request.value, request.edited = edit, True
            request.answered = set()  # an earlier yes was for other arguments
        request.answered |= set(request.asks)
        session = None if minutes else self.runs[call.run].top.start.session
        if grant == "rule":
            self.grant(Grant(rule=request.asks[0], session=session, minutes=minutes))
        elif grant == "call":
            self.grant(Grant(tool=call.tool, value=request.value, session=session, minutes=minutes))
        self.wake()

    def approve_too_late(self, number):
        """The first decision wins, so nothing changes."""

    def reject(self, number):
        self.decide(self.requests[number], "rejected")
        self.wake()

    def grant(self, grant):
        """Granting the same thing again only extends it."""
        end, covers = self.now + (grant.minutes or float("inf")), replace(grant, minutes=None)
        same = next((n for n, (each, _) in enumerate(self.grants) if each == covers), None)
        if same is None:
            self.grants.append((covers, end))
        else:
            self.grants[same] = (covers, max(end, self.grants[same][1]))

    def revoke(self, index):
        del self.grants[index]

    def stop(self, number):
        run = self.runs[number]
        self.end(run, "cancelled" if run.state == "paused" else "halted")

    def reload(self, policy):
        self.policy = policy

    def jump(self, minutes):
        self.now += minutes
        for run in self.runs.values():
            if run.state == "going" and not any(self.requests_of(each) for each in self.family(run)):
                run.totals.update(seconds=60 * minutes)
        self.reached["grant ran out"] += any(end < self.now for _, end in self.grants)
        self.grants = [(grant, end) for grant, end in self.grants if end > self.now]
        for request in self.requests.values():
            if request.state == "pending" and request.expires < self.now:
                self.decide(request, "expired")
        self.wake()

    # The gate

    def decide(self, request, state):
        request.state = state
        self.decided.add(request.call.number)

    def wake(self):
        for number, request in list(self.requests.items()):
            if number in self.requests and self.runs[request.call.run].state == "going":
                self.learn(request)

    def learn(self, request):
        call = request.call
        if request.state == "approved":
            # If a call that is still waiting, and was not edited, is blocked now, its request counts as rejected.
            waits = not (request.edited or self.runs[call.run].start.can_pause)
            self.gate(call, self.requests.pop(call.number).value, request.answered, waits and request.asks[0])
        elif request.state != "pending":
            del self.requests[call.number]
            self.refuse(call, request.state, request.asks[0] if request.state == "rejected" else None, request.state)

    def judge(self, call, value):
        """How the call would be refused, if it would, the rules that select it, and those that match."""
        run = self.runs[call.run]
        if budget := self.passed_budget(run, "tool_calls"):
            return ("halted", budget, "budget"), [], []
        selected = [rule for rule in sorted(self.policy.rules) if self.selects(rule, run, call.tool, value)]
        matching = [rule for rule in selected if not rule.shadow and self.passes_limit(rule, run, value)]
        matching = matching or [Rule("default", call.tool, self.policy.default)]
        for rule in sorted(matching, key=lambda rule: rule.verdict != "halt"):
            if rule.verdict in ("halt", "block"):
                why = "after" if rule.after else "limit" if rule.limit else rule.verdict
                return ("halted" if rule.verdict == "halt" else "blocked", rule.id, why), selected, matching
        return None, selected, matching

    def gate(self, call, value, answered, overrules=None):
        """Judge the call by the policy of this moment, whether or not it has been approved."""
        run = self.runs[call.run]
        refusal, selected, matching = self.judge(call, value)
        if refusal:
            how, rule, why = refusal
            why = "overruled" if answered and why != "budget" else why
            return self.refuse(call, *(("rejected", overrules) if how == "blocked" and overrules else (how, rule)), why)
        asking = [rule for rule in matching if rule.verdict == "require_approval"]
        if asks := [rule.id for rule in asking if rule.id not in answered and not self.granted(rule, call, value)]:
            expires = self.now + min((rule.expires for rule in asking if rule.expires), default=WEEK)
            self.requests[call.number] = Request(call, value, asks, answered & {rule.id for rule in asking}, expires)
            self.reached["asked again by a limit"] += bool(answered) and any(r.limit and r.id in asks for r in asking)
            self.reached["asked in a sub-agent"] += run.parent is not None
            return None
        self.charges += [(r.id, self.account(r, run), self.now, r.limit.amount(value)) for r in selected if r.limit]
        self.used |= {(scope, call.tool) for scope in self.scopes(run)}
        run.top.totals.update(tool_calls=1)
        self.ran.append((call.number, call.tool, value))
        how = "edited" if value != call.value else "approved" if answered else "granted" if asking else "allowed"
        self.reached[f"ran {how}" + (" after a pause" if answered and run.start.can_pause else "")] += 1
        if call.tool == "delegate":
            self.runs[call.number] = Run(Start(call.number, caught=call.catches), run)
            self.think(call.number, 10)
        return None

    def passed_budget(self, run, counted):
        for name, most in self.policy.budgets.items():
            used = len(run.line) - 1 if name == "depth" else run.top.totals[name] + (name == counted)
            if used > most and (name == counted or not name.endswith("_calls")):
                self.reached[f"budgets.{name}"] += 1
                return f"budgets.{name}"
        return None

    def selects(self, rule, run, tool, value):
        applies = rule.after is None or any((scope, rule.after) in self.used for scope in self.scopes(run))
        return rule.tool == tool and applies and (rule.over is None or value > rule.over)

    def passes_limit(self, rule, run, value):
        if (limit := rule.limit) is None:
            return True
        since, account = self.now - (limit.window or float("inf")), (rule.id, self.account(rule, run))
        spent = sum(amount for *whose, at, amount in self.charges if tuple(whose) == account and at > since)
        return spent + limit.amount(value) > limit.most

    def granted(self, rule, call, value):
        grants = [grant for grant, _ in self.grants if grant.session in (None, self.runs[call.run].top.start.session)]
        by_rule = any(grant.rule == rule.id for grant in grants)
        if call.tool == "ship":  # its argument cannot be shown, so no grant for a call covers it
            self.reached["grant for an object passed over"] += not by_rule and any(g.tool == "ship" for g in grants)
            return by_rule
        return by_rule or any((grant.tool, grant.value) == (call.tool, value) for grant in grants)

    def has_paused_duplicate(self, call):
        start = self.runs[call.run].start
        paused = [run for run in self.runs.values() if run.state == "paused" and run.start.session == start.session]
        held = [r.call for run in paused for r in self.requests_of(run) if r.state in ("pending", "approved")]
        same = [each for each in held if (each.tool, each.shown(each.value)) == (call.tool, call.shown(call.value))]
        return bool(start.can_pause and start.session and same)

    def refuse(self, call, how, rule, why):
        self.reached[f"refused: {why}"] += 1
        self.refused[call.number] = (how, rule)
        if how == "halted" or not self.tells_model:
            self.end(self.runs[call.run], how, rule)

    def end(self, run, how, rule=None):
        """A run ends with its sub-agents. A refusal ends its parent too, unless it is a halt that the tool catches."""
        is_refusal = how not in ("completed", "cancelled")
        if is_refusal and run.parent and not (how == "halted" and run.start.caught):
            self.reached["sub-agent ended its parent"] += 1
            return self.end(run.parent, how, rule)
        for each in self.family(run):
            for request in self.requests_of(each):
                del self.requests[request.call.number]
                if is_refusal and not each.start.can_pause:
                    self.refused[request.call.number] = (how, rule)
            each.state = how
        return None

    def family(self, run):
        return [each for each in self.runs.values() if run in each.line and each.state in ("going", "paused")]

    def requests_of(self, run):
        return [request for request in self.requests.values() if self.runs[request.call.run] is run]

    def scopes(self, run):
        return {run.top, run.top.start.session} - {None}

    def account(self, rule, run):
        return run.top.start.customer if rule.limit.per_customer else None
