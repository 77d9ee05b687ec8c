"""What may run, as the guide describes it. It imports nothing from the package.

Runs and calls are named by numbers, and a sub-agent by the number of the call that opened it. Time is in minutes.
`reached` counts the cases that came up, so that the test can tell that it tried them.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from tests.model.ballot import Need, Request, is_met, yeses
from tests.model.layers import PREFIX, cases_at_the_gate, is_own, seen_from_outside
from tests.model.masks import Vault, cases_of_a_bad_placeholder, cases_of_a_send, holds
from tests.model.values import HAS_OWN_FILE, PAGES, UNLINKED, Freeze, Grant, Policy, Rule, Start, View

WEEK = 7 * 24 * 60


@dataclass(eq=False)
class Run:
    start: Start
    parent: "Run | None" = None
    state: str = "going"  # or "paused", "completed", "cancelled", or the refusal that ended it
    # The top run's totals include its sub-agents'.
    totals: Counter = field(default_factory=Counter)
    vault: Vault = field(default_factory=Vault)

    @property
    def line(self):
        return [self, *(self.parent.line if self.parent else [])]

    @property
    def top(self):
        return self.line[-1]


class Reference:
    def __init__(self, policy: Policy, tells_model: bool, paused_runs_poll: bool, has_sign_on: bool, own=None):
        self.own = seen_from_outside(own)
        self.before_reload = {}  # the last version of each file, by the prefix of its ids
        self.paused_runs_poll, self.has_sign_on = paused_runs_poll, has_sign_on
        self.policy, self.tells_model, self.now = policy, tells_model, 0
        self.runs: dict[int, Run] = {}
        self.requests: dict[int, Request] = {}  # by call, until the call has its answer
        self.grants: dict[Grant, dict[tuple[str, bool], float]] = {}  # the end of each (giver, in person)'s part
        self.freezes: list[Freeze] = []
        self.lifted: list[Freeze] = []
        self.charges = []  # (rule, account, time, amount)
        self.used = set()  # (top run or session, tool)
        self.ran, self.refused, self.taken, self.decided = [], {}, [], set()
        self.vaults: dict[str, Vault] = {}  # by session
        self.read = {}
        self.last_number, self.reached = 0, Counter()

    def view(self):
        waiting = {n: r.shown() for n, r in self.requests.items() if r.state == "pending"}
        grants = [(grant.rule, grant.tool) for grant in self.grants]
        states = {n: run.state for n, run in self.runs.items()}
        undecided = {self.requests[n].call.run for n in waiting}
        resumable = {n for n, state in states.items() if state == "paused"} - undecided
        ran, refused, freezes, taken = list(self.ran), dict(self.refused), list(self.freezes), list(self.taken)
        return View(ran, refused, waiting, states, resumable, grants, freezes, taken, dict(self.read))

    # The agent's steps

    def start(self, start):
        self.runs[start.run], self.last_number = Run(start, vault=self.vault_of(start.session)), start.run
        if any(not freeze.tool and self.covers(freeze, self.runs[start.run]) for freeze in self.freezes):
            self.reached["freeze refused a new run"] += 1
            self.end(self.runs[start.run], "halted", "freeze")
        else:
            self.reached["started after a lift"] += any(
                not freeze.tool and self.covers(freeze, self.runs[start.run]) for freeze in self.lifted
            )
            self.think(start.run, start.tokens)
            if self.runs[start.run].state == "going":
                self.show(start.run, self.runs[start.run], start.prompt)

    def think(self, number, tokens):
        run = self.runs[number]
        if budget := self.passed_budget(run, "model_calls"):
            self.end(run, "halted", budget)
        elif self.blocking(self.freezes, run, None):
            self.reached["freeze blocked a sub-agent"] += 1
            self.end(run, "blocked", "freeze")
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
                self.gate(call, call.value, frozenset())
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

    def approve(self, number, yes):
        request = self.following_policy(self.requests[number])
        call, is_edit = request.call, yes.edit not in (None, request.value)
        if not self.takes(self.why_not(request, yes, is_edit)):
            return
        self.requests[number] = request
        if is_edit:
            self.reached["edit voided a vote"] += any(person != yes.by for person, _ in request.votes)
            request.value, request.votes, request.revision = yes.edit, frozenset(), request.revision + 1
            request.written = yes.edit
        request.votes |= {(yes.by, rule) for rule in request.needs}
        self.reached["one yes for several rules"] += (
            sum(request.needs[r].is_named for r in request.rules_for(yes.by)) > 1
        )
        self.reached["a vote by the provider's group"] += any(yes.by in n.by_provider for n in request.needs.values())
        if request.has_enough:
            self.decide(request, "approved")
        lacking = {is_own(rule) for rule, need in request.needs.items() if not is_met(rule, need, request.votes)}
        if len(lacking) == 1 < len(set(map(is_own, request.needs))) and self.runs[call.run].state == "going":
            self.reached["the yes for one file was not enough"] += not (yes.grant or self.judge(call, request.value)[0])
        session = None if yes.minutes else self.runs[call.run].top.start.session
        if yes.grant:
            what = Grant(rule=request.first_rule) if yes.grant == "rule" else Grant(tool=call.tool, value=request.value)
            self.grant(replace(what, session=session, minutes=yes.minutes, by=yes.by), in_person=True)
        self.wake()

    def why_not(self, request, yes, is_edit):
        if not request.rules_for(yes.by):
            return self.why_unqualified(request, yes.by)
        # Passing the arguments serves in place of a revision.
        if (yes.edit is None or yes.revision is not None) and (yes.revision or 0) != request.revision:
            return "old revision"
        if is_edit and self.restored(request.call, yes.edit) != yes.edit:
            return "placeholder in an edit"
        if is_edit and self.judge(request.call, yes.edit)[0]:
            return "edit"
        if yes.grant and not request.may_grant(yes.by, yes.grant):
            return "grant"
        if not is_edit and request.has_yes_of(yes.by) and not request.has_enough:
            return "second yes"
        return None

    def why_unqualified(self, request, person):
        if self.requests[request.call.number].rules_for(person):
            return "left the group"
        if person == UNLINKED:
            return "unlinked key"
        return "requester" if person == self.runs[request.call.run].top.start.requester.lower() else "outsider"

    def takes(self, why_not):
        self.taken.append(why_not is None)
        self.reached[f"vote refused: {why_not}"] += why_not is not None
        return why_not is None

    def approve_too_late(self, number):
        """The first decision wins, so nothing changes."""
        self.takes("too late")

    def reject(self, number, by):
        request = self.following_policy(self.requests[number])
        if self.takes(None if request.rules_for(by) else "no from an outsider"):
            self.reached["a no after a yes"] += bool(request.votes)
            self.decide(self.requests[number], "rejected")
            self.wake()

    def grant(self, grant, in_person=False):
        """Granting the same thing again only extends it, and each giver's part keeps its own end."""
        ends = self.grants.setdefault(replace(grant, minutes=None, by=Grant.by), {})
        giver = (grant.by, in_person)
        ends[giver] = max(ends.get(giver, 0), self.now + (grant.minutes or float("inf")))

    def revoke(self, index):
        del self.grants[list(self.grants)[index]]

    def freeze(self, freeze):
        """The same selectors twice make one freeze, in any letter case."""
        if repr(freeze).lower() not in {repr(other).lower() for other in self.freezes}:
            self.freezes.append(freeze)
        for run in self.runs.values():
            if not freeze.tool and not run.parent and run.state in ("going", "paused") and self.covers(freeze, run):
                self.reached[f"freeze ended a {run.state} run"] += 1
                self.reached["freeze halted a sub-agent"] += len(self.family(run)) > 1
                self.reached["freeze cancelled an approval"] += any(r.votes for r in self.requests_of(run))
                self.reached.update(f"frozen by {name}" for name in ("agent", "customer") if getattr(freeze, name))
                self.end(run, "cancelled" if run.state == "paused" else "halted", "freeze")

    def lift(self, index):
        self.lifted.append(self.freezes.pop(index))

    def stop(self, number):
        run = self.runs[number]
        self.end(run, "cancelled" if run.state == "paused" else "halted")

    def reload(self, policy, own=False):
        """The calls that wait then poll. Otherwise a request follows the change at its next vote or resume."""
        if own:
            self.before_reload[PREFIX], self.own = self.own, seen_from_outside(policy)
        else:
            self.before_reload[""], self.policy = self.policy, policy
        self.wake()
        for request in list(self.requests.values()) if self.paused_runs_poll else ():
            self.poll(request)

    def jump(self, minutes):
        self.now += minutes
        for run in self.runs.values():
            if run.state == "going" and not any(self.requests_of(each) for each in self.family(run)):
                run.totals.update(seconds=60 * minutes)
        for grant, ends in list(self.grants.items()):
            self.grants[grant] = {person: end for person, end in ends.items() if end > self.now}
            if not self.grants[grant]:
                self.reached["grant ran out"] += 1
                del self.grants[grant]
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
        call, request = request.call, self.poll(request)
        if request.state == "approved":
            # If a call that is still waiting, and was not edited, is blocked now, its request counts as rejected.
            waits = not (request.revision or self.runs[call.run].start.can_pause)
            del self.requests[call.number]
            written, votes = request.value if waits else request.written, request.votes
            if not waits and self.restored(call, written) != request.value:
                self.reached["a reload changed what was approved"] += 1
                votes = frozenset()
            self.gate(call, written, votes, waits and request.first_rule)
        elif request.state != "pending":
            del self.requests[call.number]
            self.refuse(call, request.state, request.first_rule if request.state == "rejected" else None, request.state)

    def poll(self, request):
        if request.state == "pending":
            request = self.requests[request.call.number] = self.following_policy(request)
            if request.has_enough:
                self.reached["a reload made the votes enough"] += 1
                self.decide(request, "approved")
        return request

    def following_policy(self, request):
        """The request, needing whom its rules name now. One that the file has dropped keeps what it needed."""
        rules = [rule for file in self.files_of(self.runs[request.call.run]).values() for rule in file.rules]
        asking = {rule.id: rule for rule in rules if rule.verdict == "require_approval" and not rule.shadow}
        now = {rule: self.need(asking[rule], request.call) for rule in request.needs if rule in asking}
        self.reached["a waiting request followed a reload"] += request.needs | now != request.needs
        return replace(request, needs=request.needs | now)

    def need(self, rule, call):
        file = self.own if is_own(rule.id) else self.policy
        return Need.of(rule, file, self.runs[call.run].top.start.requester, self.has_sign_on)

    def files_of(self, run):
        """The files that judge this run, by the prefix of their ids."""
        return {"": self.policy} | ({PREFIX: self.own} if self.own and run.top.start.agent == HAS_OWN_FILE else {})

    def match(self, files, run, tool, value):
        """The rules that select the call, and those that match. Each file decides as if it were alone."""
        selected, matching = [], []
        for prefix, file in files.items():
            selected += (found := [rule for rule in sorted(file.rules) if self.selects(rule, run, tool, value)])
            found = [rule for rule in found if not rule.shadow and self.passes_limit(rule, run, value)]
            matching += found or [Rule(prefix + "default", tool, file.default)]
        return selected, matching

    def holds(self, rule, call, value, votes):
        """Whether this rule, if it matches, keeps the call from running."""
        if rule.verdict != "require_approval":
            return rule.verdict != "allow"
        need = self.need(rule, call)
        return not (is_met(rule.id, need, votes) or self.is_covered(rule.id, need, call, value))

    def judge(self, call, value):
        """How the call would be refused, if it would, the rules that select it, and those that match."""
        run = self.runs[call.run]
        if budget := self.passed_budget(run, "tool_calls"):
            return ("halted", budget, "budget"), [], []
        selected, matching = self.match(self.files_of(run), run, call.tool, value)
        for rule in sorted(matching, key=lambda rule: rule.verdict != "halt"):
            if rule.verdict != "halt" and self.blocking(self.freezes, run, call.tool):
                return ("blocked", "freeze", "freeze"), selected, matching
            if rule.verdict in ("halt", "block"):
                why = "after" if rule.after else "limit" if rule.limit else rule.verdict
                return ("halted" if rule.verdict == "halt" else "blocked", rule.id, why), selected, matching
        return None, selected, matching

    def gate(self, call, written, votes, overrules=None):
        """Judge the call by the policy and the freezes of this moment, whether or not it has been approved."""
        run = self.runs[call.run]
        if (value := written if overrules else self.restored(call, written)) is None:
            self.reached.update(cases_of_a_bad_placeholder(self, run, written))
            return self.refuse(call, "blocked", "redact", "redact")
        refusal, selected, matching = self.judge(call, value)
        asking = [rule for rule in matching if rule.verdict == "require_approval"]
        needs = {rule.id: self.need(rule, call) for rule in asking}
        unmet = {rule: need for rule, need in needs.items() if not is_met(rule, need, votes)}
        asks = {rule: need for rule, need in unmet.items() if not self.granted(rule, need, call, value)}
        if self.own and matching and not self.blocking(self.freezes, run, call.tool):
            self.reached.update(cases_at_the_gate(self, call, value, votes))
        if refusal:
            how, rule, why = refusal
            if why == "freeze":
                self.count_freeze(call, votes, is_granted=bool(unmet) and not asks)
            self.reached["a rule saw a restored value"] += rule == "to-lee" and written[0] != value[0]
            self.reached["a rule saw a placeholder"] += rule == "no-masks"
            why = "overruled" if votes and why not in ("budget", "freeze") else why
            return self.refuse(call, *(("rejected", overrules) if how == "blocked" and overrules else (how, rule)), why)
        if asks:
            expires = self.now + min((rule.expires for rule in asking if rule.expires), default=WEEK)
            self.requests[call.number] = Request(call, value, asks, votes, expires, written=written)
            voted_on = {rule for _, rule in votes} & asks.keys()
            # These two count only where nothing else asks, so that a product with the fault would run the call.
            is_new_limit = votes and not voted_on and all(rule.limit for rule in asking if rule.id in asks)
            self.reached["asked again by a limit" + " after a pause" * run.start.can_pause] += bool(is_new_limit)
            self.reached["grant for an object passed over"] += self.has_grant_for_another_order(call, asks)
            self.reached["votes fell short at the start"] += bool(voted_on)
            self.reached["a vote carried over"] += any(yeses(rule, asks[rule], votes) for rule in voted_on)
            self.reached["asked in a sub-agent"] += run.parent is not None
            return None
        self.count_start(call, value, votes, needs, unmet)
        return self.run_tool(call, written, value, selected)

    def run_tool(self, call, written, value, selected):
        run = self.runs[call.run]
        self.charges += [(r.id, self.account(r, run), self.now, r.limit.amount(value)) for r in selected if r.limit]
        self.used |= {(scope, call.tool) for scope in self.scopes(run)}
        run.top.totals.update(tool_calls=1)
        self.ran.append((call.number, call.tool, value))
        if call.tool == "find":
            self.show(call.number, run, PAGES[value])
        elif call.tool == "send":
            self.show(call.number, run, value[0], own=written)
        elif call.tool == "delegate":
            self.runs[call.number] = Run(Start(call.number, caught=call.catches), run, vault=run.vault)
            self.think(call.number, 10)

    def count_start(self, call, value, votes, needs, unmet):
        run = self.runs[call.run]
        if call.tool == "send":
            self.reached.update(cases_of_a_send(self, call, value, votes))
            return
        how = "edited" if value != call.value else "approved" if votes else "granted" if needs else "allowed"
        self.reached[f"ran {how}" + (" after a pause" if votes and run.start.can_pause else "")] += 1
        self.reached["ran on two votes"] += any(need.count > 1 for need in needs.values())
        self.reached["ran on two votes for an edit"] += value != call.value and len({person for person, _ in votes}) > 1
        self.reached["ran on a named person's grant"] += any(need.is_named for need in unmet.values())
        self.reached["ran after a lift"] += bool(self.blocking(self.lifted, run, call.tool))

    def restored(self, call, written):
        return self.runs[call.run].vault.restored(written, self.policy.restores) if call.tool == "send" else written

    def show(self, number, run, text, own=()):
        if text != Start.prompt:
            self.read[number] = run.vault.masked(text, run, own)
            source = "prompt" if number in self.runs else "result"
            self.reached[f"a {source} from outside named a placeholder"] += "quoted" in self.read[number]

    def vault_of(self, session):
        """A session's values go a week after the end of its last run."""
        if session is None:
            return Vault()
        vault = self.vaults.setdefault(session, Vault())
        is_held = any(run.vault is vault and run.state in ("going", "paused") for run in self.runs.values())
        if not is_held and self.now > vault.last_end + WEEK:
            self.vaults[session] = Vault(expired=set(vault.values))
        return self.vaults[session]

    def passed_budget(self, run, counted):
        for name, most in self.policy.budgets.items():
            used = len(run.line) - 1 if name == "depth" else run.top.totals[name] + (name == counted)
            if used > most and (name == counted or not name.endswith("_calls")):
                self.reached[f"budgets.{name}"] += 1
                return f"budgets.{name}"
        return None

    def selects(self, rule, run, tool, value):
        applies = rule.after is None or any((scope, rule.after) in self.used for scope in self.scopes(run))
        if rule.tool != tool or not applies:
            return False
        return holds(rule.when, value) if rule.when else rule.over is None or value > rule.over

    def passes_limit(self, rule, run, value):
        return rule.limit is None or self.spent(rule, run) + rule.limit.amount(value) > rule.limit.most

    def spent(self, rule, run):
        since, account = self.now - (rule.limit.window or float("inf")), (rule.id, self.account(rule, run))
        return sum(amount for *whose, at, amount in self.charges if tuple(whose) == account and at > since)

    def givers(self, rule_id, call, value):
        grants = self.grants_in_session(call)
        covering = [grant for grant in grants if grant.rule == rule_id]
        if call.tool != "ship":  # its argument cannot be shown, so no grant for a call covers it
            covering += [grant for grant in grants if (grant.tool, grant.value) == (call.tool, value)]
        return {giver for grant in covering for giver in self.grants[grant]}

    def is_covered(self, rule_id, need, call, value):
        return any(need.allows_alone(*giver) for giver in self.givers(rule_id, call, value))

    def granted(self, rule_id, need, call, value):
        if self.is_covered(rule_id, need, call, value):
            return True
        givers = self.givers(rule_id, call, value)
        takes_two = need.count > 1 and any(person in need.people for person, _ in givers)
        self.reached["grant passed over: " + ("it takes two" if takes_two else "giver")] += bool(givers)
        return False

    def grants_in_session(self, call):
        return [grant for grant in self.grants if grant.session in (None, self.runs[call.run].top.start.session)]

    def has_grant_for_another_order(self, call, asks):
        others = [g for g in self.grants_in_session(call) if g.tool == call.tool == "ship" and g.value != call.value]
        givers = {giver for grant in others for giver in self.grants[grant]}
        return all(any(need.allows_alone(*giver) for giver in givers) for need in asks.values())

    def covers(self, freeze, run):
        start = run.top.start
        return (freeze.agent or start.agent).lower() == start.agent and freeze.customer in (None, start.customer)

    def blocking(self, freezes, run, tool):
        """The freezes on this tool, or on the one that opened this sub-agent."""
        tools = [name for name in (tool, run.parent and "delegate") if name]
        over_run = [freeze for freeze in freezes if freeze.tool and self.covers(freeze, run)]
        return [freeze for freeze in over_run if any(fnmatchcase(name, freeze.tool.lower()) for name in tools)]

    def count_freeze(self, call, votes, is_granted):
        run = self.runs[call.run]
        self.reached["freeze beat a grant"] += is_granted
        self.reached["freeze beat an approval" + (" after a pause" if run.start.can_pause else "")] += bool(votes)
        self.reached["freeze blocked a sub-agent"] += run.parent is not None

    def has_paused_duplicate(self, call):
        start = self.runs[call.run].start
        paused = [run for run in self.runs.values() if run.state == "paused" and run.start.session == start.session]
        held = [r for run in paused for r in self.requests_of(run) if r.state in ("pending", "approved")]
        same = [r for r in held if (r.call.tool, r.call.shown(r.call.value)) == (call.tool, call.shown(call.value))]
        return bool(start.can_pause and start.session and same and self.poll(same[0]))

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
            each.state, each.vault.last_end = how, self.now
        return None

    def family(self, run):
        return [each for each in self.runs.values() if run in each.line and each.state in ("going", "paused")]

    def requests_of(self, run):
        return [request for request in self.requests.values() if self.runs[request.call.run] is run]

    def scopes(self, run):
        return {run.top, run.top.start.session} - {None}

    def account(self, rule, run):
        return run.top.start.customer if rule.limit.per_customer else None
