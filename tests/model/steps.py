"""What may happen next. A move looks at the reference model, and draws steps that can be taken in its state.

A step is the name of a method that both the model and the product have, followed by its arguments.
"""

from copy import deepcopy
from dataclasses import replace

from hypothesis import strategies as st

from tests.model.layers import PREFIX
from tests.model.masks import placeholder
from tests.model.reference import WEEK
from tests.model.values import (
    ADDRESSES,
    KIM,
    MASK_IN_NOTE,
    MAX,
    PEOPLE,
    SIGNS_IN,
    TO_LEE,
    UNLINKED,
    Approvers,
    Call,
    Freeze,
    Grant,
    Limit,
    Policy,
    Rule,
    Start,
    Yes,
)

ASK = "require_approval"


def pick(*options):
    """A failure shrinks towards the first option. One that is given twice comes up twice as often."""
    return st.sampled_from(options)


# Durations end in 5 and jumps in 0, so the real time that an example takes decides nothing.
DURATIONS = pick(None, 35, 15)
JUMPS = pick(10, 20, 20, 40, WEEK + 10)

# The forms that each rule may take. Those with one id share a limit's totals, and a grant.
RULES = {
    "big": [None, *[Rule("big", "pay", ASK, over=100)] * 4, *[Rule("big", "pay", ASK, over=100, expires=15)] * 2],
    "daily": [
        None,
        *[Rule("daily", "pay", ASK, limit=Limit(200, sums=True))] * 2,
        *[Rule("daily", "pay", ASK, limit=Limit(200, sums=True, per_customer=True, window=15), expires=35)] * 2,
        Rule("daily", "pay", "block", limit=Limit(200, sums=True, window=35)),
        Rule("daily", "pay", "block", limit=Limit(200, sums=True), shadow=True),
    ],
    "huge": [None, Rule("huge", "pay", "block", over=300), Rule("huge", "pay", "halt", over=300)],
    "leak": [
        None,
        Rule("leak", "mail", "block", after="look"),
        Rule("leak", "mail", "block", after="pay"),
        Rule("leak", "pay", ASK, after="look"),
    ],
    "looks": [None, Rule("looks", "look", "allow"), Rule("looks", "look", "block", limit=Limit(1, per_customer=True))],
    "orders": [None, *[Rule("orders", "ship", ASK)] * 3, Rule("orders", "ship", ASK, expires=15)],
    "sub-agents": [None, None, None, Rule("sub-agents", "delegate", ASK)],
}
# Whom a rule that asks may name, and who may be in those groups.
ONE, TWO = Approvers(("finance",), not_requester=True), Approvers(("finance",), 2, not_requester=True)
APPROVERS = pick(None, None, ONE, TWO, TWO, Approvers(("legal",)), Approvers(("finance", "legal"), 2))
GROUPS = st.fixed_dictionaries(
    {
        "finance": pick(("ann", "bob", "cat"), ("ann", "bob", "cat"), ("bob", "cat", "dan"), ("ann", "bob")),
        "legal": pick(("cat", "dan"), ("dan",)),
    }
)
WITHOUT_ANN = {"finance": ("bob", "cat", "dan"), "legal": ("dan",)}


def with_approvers(rule, approvers):
    return replace(rule, approvers=approvers) if rule and rule.verdict == ASK else rule


FORMS = [st.builds(with_approvers, pick(*forms), APPROVERS) for forms in RULES.values()]
# One budget at a time, because the guide does not say which of two is named.
BUDGETS = pick({}, {"tool_calls": 2}, {"model_calls": 2}, {"tokens": 65}, {"seconds": 900}, {"depth": 1})
POLICIES = st.builds(
    Policy,
    rules=st.tuples(*FORMS).map(lambda rules: list(filter(None, rules))),
    default=pick(*["allow"] * 10, ASK, "block"),
    budgets=BUDGETS,
    groups=GROUPS,
)
SESSIONS = pick("a", "a", "a", "b", None)
STARTS = st.builds(
    Start,
    session=SESSIONS,
    customer=pick(1, 2),
    can_pause=pick(False, True),
    tokens=pick(10, 10, 60),
    requester=pick("eve", "Ann"),
)
CALLS = pick(
    *(Call("pay", amount) for amount in (150, 151, 150, 50, 400)),
    *(Call("ship", 1), Call("ship", 2), Call("look"), Call("look"), Call("mail"), Call("mail")),
)
GRANTS = pick(
    *(Grant(rule=name) for name in ("big", "big", "daily", "orders", "default")),
    *(Grant(tool="pay", value=150), Grant(tool="ship", value=1)),
)
FREEZES = pick(
    *(Freeze(tool="pay"), Freeze(tool="PA*", customer=1), Freeze(agent="support", tool="*"), Freeze(tool="delegate")),
    *(Freeze(agent="sales"), Freeze(agent="Support"), Freeze(customer=2), Freeze("support", customer=1), Freeze()),
)
ANYONE = pick(*PEOPLE)

# One of the runs, requests or grants that there are, counted from the newest.
WHICH = pick(0, 1, 2, 3, 4, 5)

MOVES = []
# These join them when an agent has a file of its own.
LAYER_MOVES = []
# And these when the policy has reversible masks.
MASK_MOVES = []


def move(weight, needs=lambda model: [None], among=MOVES):
    """A move is possible when `needs` finds something. It is handed one of the things found."""

    def register(function):
        among.extend([(function, needs)] * weight)
        return function

    return register


class Steps(list):
    def _repr_pretty_(self, printer, _):
        """Hypothesis prints each move of a failing example on one line."""
        printer.text(repr(self))


MACHINE = st.runner()


@st.composite
def next_steps(draw):
    """A move that is not possible does nothing. Drawing another instead would keep a failure from shrinking."""
    model = draw(MACHINE).model
    moves = MOVES + LAYER_MOVES if model.own else MOVES if model.policy.restores is None else MOVES + MASK_MOVES
    (function, needs), which = draw(pick(*moves)), draw(WHICH)
    return Steps(function(draw, model, chosen(found, which)) if (found := needs(model)) else [])


def chosen(options, which):
    return options[-1 - which % len(options)]


def runs(model, *states):
    return [number for number, run in model.runs.items() if run.state in states]


def free_runs(model):
    """A run cannot pause in the middle of a tool, so one that can pause does nothing beside its sub-agent."""
    going = [model.runs[number] for number in runs(model, "going")]
    return [run.start.run for run in going if not run.start.can_pause or model.family(run) == [run]]


def pending(model):
    return [request for request in model.requests.values() if request.state == "pending"]


def turn(draw, model, *calls, among=None):
    """The calls are made in a run that is going, or in a new one."""
    new = replace(draw(STARTS), run=model.last_number + 1)
    run = chosen([new.run, *(free_runs(model) if among is None else among)], draw(WHICH))
    starts = [("start", new)] if run == new.run else []
    first = model.last_number + len(starts) + 1
    return [*starts, ("turn", [replace(call, number=n, run=run) for n, call in enumerate(calls, first)])]


@move(1)
def nothing(draw, model, _):
    """It is the first move, so it is what each needless move of a failing example shrinks to."""
    return []


# The agent


@move(2)
def call(draw, model, _):
    return turn(draw, model, draw(CALLS))


@move(4)
def call_two(draw, model, _):
    return turn(draw, model, draw(CALLS), draw(CALLS))


@move(4)
def pay_much(draw, model, _):
    return turn(draw, model, Call("pay", 150))


@move(2, needs=pending)
def call_the_same(draw, model, request):
    return turn(draw, model, request.call, among=draw(pick(None, [])))


@move(2, needs=lambda model: [request for request in model.requests.values() if request.call.tool == "pay"])
def spend_meanwhile(draw, model, request):
    return turn(draw, model, Call("pay", 100), among=[n for n in free_runs(model) if n == request.call.run])


@move(3, needs=lambda model: [grant for grant in model.grants if grant.tool in ("pay", "ship")])
def call_what_is_granted(draw, model, grant):
    return turn(draw, model, Call(grant.tool, grant.value + draw(pick(1, 0, 0))))


@move(3, needs=lambda model: [grant for grant in model.grants if grant.rule in ("big", "daily")])
def call_under_a_granted_rule(draw, model, _):
    return turn(draw, model, Call("pay", 250))


@move(3)
def delegate(draw, model, _):
    return turn(draw, model, Call("delegate", catches=draw(pick(False, True))))


@move(6, needs=lambda model: [n for n in free_runs(model) if "depth" in model.policy.budgets and model.runs[n].parent])
def delegate_deeper(draw, model, run):
    return turn(draw, model, Call("delegate", catches=draw(pick(False, True))), among=[run])


@move(2, needs=free_runs)
def think(draw, model, run):
    return [("think", run, draw(pick(10, 60)))]


@move(5, needs=lambda model: runs(model, "paused"))
def resume(draw, model, run):
    """The runtime makes the held calls again, and now and then changes the last one."""
    calls = sorted((request.call for request in model.requests_of(model.runs[run])), key=lambda call: call.number)
    *others, last = calls
    if last.tool == "pay" and draw(pick(False, False, False, True)):
        return [("resume", [*others, replace(last, number=model.last_number + 1, value=last.value + 1)], last.number)]
    return [("resume", calls, None)]


@move(1, needs=lambda model: [r for r in pending(model) if model.runs[r.call.run].state == "going"])
def give_up(draw, model, request):
    return [("give_up", request.call.number)]


@move(1, needs=lambda model: runs(model, "going"))
def finish(draw, model, run):
    return [("finish", run)]


# People, and time


def voter(draw, request):
    """Someone whose yes the request still lacks, if there is anyone."""
    wanted = [person for person in PEOPLE if request.rules_for(person) and not request.has_yes_of(person)]
    return chosen(wanted or PEOPLE, draw(WHICH))


def any_voter(draw, model):
    """With single sign-on, Bob uses the key that stands for nobody."""
    person = draw(ANYONE)
    return UNLINKED if model.has_sign_on and person == "bob" else person


def voted_on(model):
    return [request for request in pending(model) if request.votes]


def payments(requests):
    return [request for request in requests if request.call.tool == "pay"]


@move(4, needs=voted_on)
@move(6, needs=pending)
def approve(draw, model, request):
    return [("approve", request.call.number, Yes(voter(draw, request), request.revision or None))]


@move(3, needs=voted_on)
@move(2, needs=pending)
def approve_unasked(draw, model, request):
    return [("approve", request.call.number, Yes(any_voter(draw, model), request.revision))]


@move(6, needs=lambda model: [request for request in pending(model) if request.revision])
def approve_what_was_edited_since(draw, model, request):
    revision, edit = draw(pick((None, None), (request.revision - 1, None), (None, request.value), (0, 152)))
    return [("approve", request.call.number, Yes(voter(draw, request), revision, edit))]


@move(2, needs=lambda model: payments(voted_on(model)))
@move(3, needs=lambda model: payments(pending(model)))
def edit(draw, model, request):
    return [("approve", request.call.number, Yes(voter(draw, request), edit=draw(pick(50, 50, 151, 400))))]


@move(3, needs=pending)
def approve_and_grant(draw, model, request):
    edited = draw(pick(None, None, 151)) if request.call.tool == "pay" else None
    minutes = draw(DURATIONS) or (None if model.runs[request.call.run].top.start.session else 35)  # it needs an end
    yes = Yes(voter(draw, request), request.revision, edited, draw(pick("call", "call", "rule")), minutes)
    if model.has_sign_on and yes.by == SIGNS_IN and minutes:
        yes = replace(yes, minutes=60)  # the console offers no other time
    return [("approve", request.call.number, yes)]


@move(2, needs=lambda model: [request for request in pending(model) if request.call.tool == "ship"])
def grant_one_order_and_ship_another(draw, model, request):
    yes = Yes(voter(draw, request), grant="call", minutes=60)
    return [("approve", request.call.number, yes), *turn(draw, model, Call("ship", request.value + 1), among=[])]


@move(2, needs=voted_on)
@move(1, needs=pending)
def reject(draw, model, request):
    return [("reject", request.call.number, any_voter(draw, model))]


@move(1, needs=lambda model: sorted(model.decided - {request.call.number for request in pending(model)}))
def approve_too_late(draw, model, number):
    return [("approve_too_late", number)]


@move(2)
def grant(draw, model, _):
    session = draw(SESSIONS)
    minutes = draw(DURATIONS) or (None if session else 35)
    return [("grant", replace(draw(GRANTS), session=session, minutes=minutes, by=draw(ANYONE)))]


@move(2, needs=lambda model: range(len(model.grants)))
def revoke(draw, model, index):
    return [("revoke", index)]


@move(1, needs=lambda model: [n for n in runs(model, "going", "paused") if not model.runs[n].parent])
def stop(draw, model, run):
    return [("stop", run)]


@move(2)
def freeze(draw, model, _):
    return [("freeze", draw(FREEZES))]


@move(1, needs=lambda model: payments(model.requests.values()))
def freeze_what_waits(draw, model, request):
    """The request then gets a yes, or its run is resumed with the one that it has."""
    then = approve(draw, model, request) if request.state == "pending" else resume(draw, model, request.call.run)
    return [("freeze", Freeze(tool="pay")), *then]


@move(1, needs=lambda model: [grant for grant in model.grants if grant.tool == "pay" or grant.rule == "big"])
def freeze_what_is_granted(draw, model, grant):
    return [("freeze", Freeze(tool="pay")), *turn(draw, model, Call("pay", grant.value or 150))]


@move(1, needs=lambda model: [n for n in runs(model, "going") if model.runs[n].parent])
def freeze_over_a_sub_agent(draw, model, run):
    return [("freeze", draw(pick(Freeze(tool="delegate"), Freeze(model.runs[run].top.start.agent))))]


@move(10, needs=lambda model: range(len(model.freezes)))
def lift(draw, model, index):
    return [("lift", index)]


def reloading(model, policy, own=False):
    """A reload may let a waiting call start. With two such calls, nothing says which starts first."""
    if policy.restores is None:
        policy = replace(policy, restores=model.policy.restores)
    waiting = [request for request in voted_on(model) if model.runs[request.call.run].state == "going"]
    return [("reload", policy, own)] if len(waiting) < 2 else []


@move(1)
def reload(draw, model, _):
    return reloading(model, draw(POLICIES))


@move(2)
def change_the_budget(draw, model, _):
    return reloading(model, replace(model.policy, budgets=draw(BUDGETS)))


@move(2, needs=voted_on)
@move(1, needs=pending)
def change_who_approves(draw, model, request):
    rules = [with_approvers(r, draw(APPROVERS)) if r.id in request.needs else r for r in model.policy.rules]
    return reloading(model, replace(model.policy, **draw(pick({"rules": rules}, {"groups": draw(GROUPS)}))))


@move(6, needs=lambda model: [request for request in model.requests.values() if request.state == "approved"])
def tighten_before_the_start(draw, model, request):
    """Between the last vote and the resume, its rule comes to need two people, to lose a member, or to block."""

    def with_rule(**changes):
        return {"rules": [replace(r, **changes) if r.id == request.first_rule else r for r in model.policy.rules]}

    blocks = with_rule(verdict="block", approvers=None, expires=None)
    needs_two = with_rule(verdict=ASK, approvers=TWO)
    changes = draw(pick(needs_two, needs_two, blocks, {"groups": WITHOUT_ANN}))
    return [*reloading(model, replace(model.policy, **changes)), *resume(draw, model, request.call.run)]


@move(6, needs=lambda model: [r for r in payments(model.requests.values()) if r.state == "approved"])
def spend_before_the_start(draw, model, request):
    """Between the last vote and the resume, another run spends enough for a limit to ask."""
    held = sorted((each.call for each in model.requests_of(model.runs[request.call.run])), key=lambda c: c.number)
    return [*turn(draw, model, Call("pay", 100), among=[]), ("resume", held, None)]


@move(2, needs=lambda model: [] if voted_on(model) else [r for r in pending(model) if r.rules_for("ann")])
def vote_after_leaving(draw, model, request):
    return [("reload", replace(model.policy, groups=WITHOUT_ANN)), ("approve", request.call.number, Yes("ann"))]


@move(3)
def jump(draw, model, _):
    return [("jump", draw(JUMPS))]


# A file for one agent

# Its rules have the same names as the base's. It has no budgets, as the guide does not say which file's halt is named.
OWN_POLICIES = POLICIES.map(lambda policy: replace(policy, budgets={}))
BIG, ALLOWED = Rule("big", "pay", ASK, over=100), Rule("big", "pay", "allow")
SIDES = pick(False, True)


def with_files(draw, model, one, other):
    """Reload both files. Either may get `one`."""
    own = draw(SIDES)
    return [*reloading(model, one, own), *reloading(model, other, not own)]


def pay_anew(draw, model, *amounts):
    return turn(draw, model, *(Call("pay", amount) for amount in amounts), among=[])


@move(8, among=LAYER_MOVES)
def reload_the_agents_file(draw, model, _):
    return [*reloading(model, draw(OWN_POLICIES), own=True), *turn(draw, model, draw(CALLS), among=[])]


@move(24, among=LAYER_MOVES)
def allow_in_one_file(draw, model, _):
    strict = Policy([], draw(pick("block", ASK)), groups=draw(GROUPS))
    return [*with_files(draw, model, strict, replace(strict, rules=[ALLOWED])), *pay_anew(draw, model, 150)]


@move(16, among=LAYER_MOVES)
def limit_in_both_files(draw, model, _):
    """The other agent pays first, from the base's account alone. Then one limit has room for two payments of three."""
    own, steps = draw(SIDES), []
    for is_own, room in ((own, 100), (not own, 150)):
        rule = Rule(PREFIX * is_own + "daily", "pay", "block", limit=Limit(0, sums=True))
        limit = Limit(model.spent(rule, None) + room + (0 if is_own else 50), sums=True)
        steps += reloading(model, Policy([replace(rule, id="daily", limit=limit)], groups=WITHOUT_ANN), is_own)
    for session, run, count in (("b", model.last_number + 1, 1), ("a", model.last_number + 3, 3)):
        calls = [Call("pay", 50, number=run + 1 + n, run=run) for n in range(count)]
        steps += [("start", Start(run, session)), ("turn", calls)]
    return steps


@move(20, among=LAYER_MOVES)
def grant_in_one_file(draw, model, _):
    """Only one file asks, and the grant is for its rule or for that name in the other file."""
    asks = Policy([BIG], groups=draw(GROUPS))
    given = Grant(rule=draw(pick(PREFIX + "big", "big")), minutes=15)
    steps = [*with_files(draw, model, asks, replace(asks, rules=[])), ("grant", given), *pay_anew(draw, model, 150)]
    return steps if model.grants else [*steps, ("revoke", 0)]


@move(8, among=LAYER_MOVES)
def ask_in_both_files(draw, model, _):
    """Each names its own group of legal."""
    asks = Policy([with_approvers(BIG, Approvers(("legal",)))], groups=WITHOUT_ANN)
    other = replace(asks, groups=WITHOUT_ANN | {"legal": ("cat",)})
    return [*with_files(draw, model, asks, other), *pay_anew(draw, model, 150)]


# Reversible masks

SEND_RULES = st.tuples(
    pick(None, *[Rule("sends", "send", ASK)] * 2),
    pick(None, Rule("to-lee", "send", "block", when=TO_LEE), Rule("to-lee", "send", ASK, when=TO_LEE)),
    pick(None, Rule("no-masks", "send", "block", when=MASK_IN_NOTE)),
).map(lambda rules: list(filter(None, rules)))
MASKING_POLICIES = st.builds(
    lambda policy, rules: replace(policy, rules=policy.rules + rules, budgets={}, restores=("to",)),
    POLICIES,
    SEND_RULES,
)
PLACEHOLDERS = pick(*map(placeholder, (1, 1, 2, 3)))
NOTES = pick("Hello.", "Hello.", placeholder(1))


def new_run(draw, model, *calls, **start):
    """Session "c" belongs to the same agent as "a", so that nothing else keeps the two apart."""
    start = {"session": draw(pick("a", "c", None)), "run": model.last_number + 1} | start
    new = replace(draw(STARTS), **start)
    numbered = [replace(call, number=n, run=new.run) for n, call in enumerate(calls, new.run + 1)]
    return [("start", new), ("turn", numbered)]


def runs_with_placeholders(model):
    return [number for number in free_runs(model) if model.runs[number].vault.values]


def turn_in(model, run, *calls):
    return [("turn", [replace(call, number=n, run=run) for n, call in enumerate(calls, model.last_number + 1)])]


def is_duplicate(model, call):
    """It asks a copy, because looking for a duplicate polls its request."""
    return deepcopy(model).has_paused_duplicate(call)


def sends(requests):
    return [request for request in requests if request.call.tool == "send"]


@move(20, among=MASK_MOVES)
def find(draw, model, _):
    return turn(draw, model, Call("find", draw(pick(0, 1, 2))), Call("find", draw(pick(1, 0, 2, 3))))


@move(20, among=MASK_MOVES)
def send_in_a_new_run(draw, model, _):
    prompt = draw(pick(Start.prompt, Start.prompt, *ADDRESSES, placeholder(1)))
    return new_run(draw, model, Call("send", (draw(PLACEHOLDERS), draw(NOTES))), prompt=prompt)


@move(30, needs=runs_with_placeholders, among=MASK_MOVES)
def send(draw, model, run):
    name = chosen(list(model.runs[run].vault.values), draw(WHICH))
    to = draw(pick(name, name, name, name, name[:-1], f"<quoted {name[1:]}", placeholder(9), KIM))
    return turn_in(model, run, Call("send", (to, draw(NOTES))))


@move(8, needs=runs_with_placeholders, among=MASK_MOVES)
def delegate_a_send(draw, model, run):
    steps = turn_in(model, run, Call("delegate"))
    [(_, [opening])] = steps
    refusal, _, matching = model.judge(opening, 0)
    if refusal or is_duplicate(model, opening) or any(rule.verdict != "allow" for rule in matching):
        return steps
    sending = Call("send", (placeholder(1), "Hello."), number=opening.number + 1, run=opening.number)
    return [*steps, ("turn", [sending])]


@move(16, needs=lambda model: sends(pending(model)), among=MASK_MOVES)
def approve_a_send(draw, model, request):
    edit = draw(pick(None, None, (MAX, request.value[1]), (placeholder(1), "Hello.")))
    return [("approve", request.call.number, Yes(voter(draw, request), request.revision, edit))]


@move(12, needs=lambda model: [r for r in sends(model.requests.values()) if r.state == "approved"], among=MASK_MOVES)
def resume_a_send(draw, model, request):
    return [*draw(pick([], change_what_is_restored(draw, model, None))), *resume(draw, model, request.call.run)]


@move(14, needs=lambda model: [] if model.freezes or model.grants or voted_on(model) else [None], among=MASK_MOVES)
def pause_on_a_send(draw, model, _):
    """All the way to the resume, which single moves seldom reach. The approver may edit, or the policy may change."""
    asks = Policy([Rule("sends", "send", ASK)], groups=model.policy.groups, restores=("to",))
    call = Call("send", (placeholder(1), placeholder(1)))
    start, (_, calls) = new_run(draw, model, call, session=None, can_pause=True, prompt=KIM)
    edit, restores = draw(pick((None, ("to",)), ((MAX, "Hello."), ("to",)), (None, ("to", "note")), (None, ())))
    decided = [("approve", calls[0].number, Yes("ann", edit=edit)), ("reload", replace(asks, restores=restores))]
    return [("reload", asks), start, ("turn", calls), *decided, ("resume", calls, None)]


@move(3, among=MASK_MOVES)
def change_what_is_restored(draw, model, _):
    others = [each for each in (("to",), ("to", "note"), ()) if each != model.policy.restores]
    return reloading(model, replace(model.policy, restores=chosen(others[::-1], draw(pick(0, 0, 1)))))


@move(6, among=MASK_MOVES)
def change_the_rules_for_sending(draw, model, _):
    return reloading(model, draw(MASKING_POLICIES))


@move(3, needs=lambda model: sorted(name for name, vault in model.vaults.items() if vault.values), among=MASK_MOVES)
def come_back_next_week(draw, model, session):
    tops = [n for n in runs(model, "going", "paused") if model.runs[n].start.session == session]
    again = new_run(draw, model, Call("send", (placeholder(1), "Hello.")), session=session)
    return [*(("stop", number) for number in tops), ("jump", WEEK + 10), *again]
