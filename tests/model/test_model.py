"""Random steps that mix the features are taken by the product and by a reference model, and the two must agree.

MODEL_EXAMPLES=300 makes a long run, and MODEL_SEED=2 draws other steps. MODEL_SHRINK=0 reports a failure as
it was found.
"""

import os
import sys
import time
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.identity_provider import IdentityProvider
from tests.model.product import DOMAIN, PATIENCE_SECONDS, Product
from tests.model.reference import Reference
from tests.model.steps import MASKING_POLICIES, OWN_POLICIES, POLICIES, next_steps, pick, runs
from tests.model.values import PROVIDER_GROUP, SIGNS_IN

LONG_RUN = int(os.environ.get("MODEL_EXAMPLES", "0"))
SEED = os.environ.get("MODEL_SEED", "1")
# Examples are drawn in small batches. In a large one, Hypothesis makes most of them by varying a few.
BATCH = settings(
    max_examples=10,
    stateful_step_count=70,
    phases=[Phase.generate, *[Phase.shrink] * (os.environ.get("MODEL_SHRINK") != "0")],
    report_multiple_bugs=False,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
SHORT_BATCH = settings(BATCH, stateful_step_count=70 if LONG_RUN else 12)
MEDIUM_BATCH = settings(BATCH, stateful_step_count=70 if LONG_RUN else 20)
MOST_BATCHES = 50

# Each must come up embedded on SQLite and served on PostgreSQL: a step, or a case that the reference model counts.
MUST_REACH = {
    *("start", "think", "turn", "resume", "give_up", "finish", "stop", "reload", "jump"),
    *("approve", "approve_too_late", "reject", "grant", "revoke", "grant ran out"),
    *("ran allowed", "ran granted", "ran approved", "ran edited", "ran approved after a pause"),
    *("refused: block", "refused: halt", "refused: limit", "refused: after", "refused: overruled"),
    *("refused: rejected", "refused: expired", "refused: duplicate of a paused call"),
    *("budgets.tool_calls", "budgets.model_calls", "budgets.tokens", "budgets.seconds", "budgets.depth"),
    *("asked again by a limit", "asked again by a limit after a pause"),
    *("grant for an object passed over", "arguments changed in a pause"),
    *("asked in a sub-agent", "sub-agent ended its parent"),
    *("ran on two votes", "ran on two votes for an edit", "one yes for several rules", "a no after a yes"),
    *("vote refused: outsider", "vote refused: requester", "vote refused: left the group", "vote refused: second yes"),
    *("vote refused: no from an outsider", "vote refused: old revision", "vote refused: edit", "vote refused: grant"),
    *("edit voided a vote", "a waiting request followed a reload", "a reload made the votes enough"),
    *("votes fell short at the start", "a vote carried over"),
    *("ran on a named person's grant", "grant passed over: it takes two", "grant passed over: giver"),
    *("frozen by agent", "frozen by customer", "refused: freeze", "freeze refused a new run"),
    *("freeze ended a going run", "freeze ended a paused run", "freeze cancelled an approval"),
    *("freeze beat a grant", "freeze beat an approval", "freeze beat an approval after a pause"),
    *("freeze halted a sub-agent", "freeze blocked a sub-agent", "started after a lift", "ran after a lift"),
}
MUST_REACH_SERVED = {
    *("ran after a pause with checkpoints=local", "ran after a pause with checkpoints=server"),
    *("a vote by the provider's group", "vote refused: unlinked key"),
}
# On a server, in further examples where one agent has a file of its own.
MUST_REACH_LAYERED = {
    *("only the base asked", "only the base refused", "only the agent's file asked", "only the agent's file refused"),
    *("the default of the base stood against the other's rule", "ran for an agent without the file"),
    *("the default of the agent's file stood against the other's rule", "the yes for one file was not enough"),
    *("only a limit of the base held a call", "only a limit of the agent's file held a call"),
    *("ran as each file has its own account", "ran on a grant for the agent's rule"),
    "a limit of the base passed over the other's account",
    "a limit of the agent's file passed over the other's account",
    "the base passed over a grant for the other's rule",
    "the agent's file passed over a grant for the other's rule",
    *("a reload of the base decided", "a reload of the agent's file decided"),
}
# In further examples, whose policies have reversible masks.
MUST_REACH_MASKED = {
    *("restored", "restored from a prompt", "restored from an earlier turn", "restored across a sub-agent"),
    *("restored after a wait", "restored after a pause", "a placeholder was left in another argument"),
    *("a bad placeholder", "a placeholder that was cut short", "a quoted placeholder", "an expired placeholder"),
    *("a prompt from outside named a placeholder", "a result from outside named a placeholder"),
    *("another run's placeholder", "another session's placeholder"),
    *("a rule saw a restored value", "a rule saw a placeholder", "a reload changed what was approved"),
    *("ran an edit of a restored call", "vote refused: placeholder in an edit"),
}

# On the other pairs of engine and store, and with agents that decide locally. A long run takes every case above there.
MUST_REACH_EVERYWHERE = {
    *("ran allowed", "ran granted", "ran approved", "ran approved after a pause", "stop", "reload"),
    *("refused: block", "refused: halt", "refused: limit", "refused: after", "refused: freeze"),
    *("budgets.tool_calls", "budgets.model_calls", "budgets.tokens", "budgets.seconds", "budgets.depth"),
    *("asked in a sub-agent", "frozen by customer", "freeze ended a going run", "freeze blocked a sub-agent"),
}


class Selection:
    """Which examples the product plays. Drawing one is much quicker than playing it.

    So a short run draws many, and plays those that bring one of `parts` equal parts of the cases not yet met.
    """

    def __init__(self, cases, parts):
        self.parts = parts
        self.cases, self.reached, self.has_failed = cases, Counter(), False
        self.played = self.steps = self.local_verdicts = 0

    def missing(self):
        return self.cases - self.reached.keys()

    @property
    def is_sparing(self):
        return not (LONG_RUN or self.has_failed)  # Hypothesis shrinks a failure by trying its parts

    def wants(self, cases):
        return not self.is_sparing or len(cases & self.missing()) >= max(1, len(self.missing()) // self.parts)


class Comparison(RuleBasedStateMachine):
    """The model takes each step as it is drawn. The product then takes the same steps, and is compared after each.

    There is one rule, so that the moves keep their weights. Of several rules, Hypothesis would switch some off.
    """

    def __init__(self, open_product, selection, is_served, policies, own_policies):
        super().__init__()
        self.policies, self.own_policies = policies, own_policies
        self.open_product, self.selection, self.is_served, self.script = open_product, selection, is_served, []

    @initialize(
        policy=st.runner().flatmap(lambda self: self.policies),
        own=st.runner().flatmap(lambda self: self.own_policies),
        tells_model=pick(True, True, False),
        checkpoints=pick("local", "server"),
    )
    def set_up(self, policy, own, tells_model, checkpoints):
        checkpoints = checkpoints if self.is_served else "local"
        # A client that keeps its own paused runs polls for each of them in `resumable()`, which every comparison calls.
        polls = self.is_served and checkpoints == "local"
        # The servers that keep paused runs also have single sign-on, so that it needs no examples of its own.
        self.new_model = lambda: Reference(policy, tells_model, polls, has_sign_on=checkpoints == "server", own=own)
        self.model = self.new_model()
        self.at_start = (policy, own, tells_model, checkpoints)

    @rule(steps=next_steps())
    def take(self, steps):
        for name, *arguments in steps:
            self.model.reached[name] += 1
            getattr(self.model, name)(*arguments)
            self.script.append((name, arguments, self.model.view()))

    def teardown(self):
        if sys.exception() or not self.script:
            return
        cases = self.cases()
        if not self.selection.wants(cases):
            return
        if self.selection.is_sparing:
            cases = self.keep_until(cases & self.selection.missing())
        while left := runs(self.model, "going", "paused"):
            self.take([("finish" if self.model.runs[left[0]].state == "going" else "stop", left[0])])
        try:
            self.play()
        except BaseException:
            self.selection.has_failed = True
            raise
        self.selection.played += 1
        self.selection.steps += len(self.script)
        self.selection.reached.update(cases)

    def cases(self):
        cases = set(+self.model.reached)
        if "ran approved after a pause" in cases:
            cases.add(f"ran after a pause with checkpoints={self.at_start[-1]}")
        return cases

    def keep_until(self, wanted):
        """Drop the steps that come after the last wanted case. Returns the cases that are left."""
        drawn, self.script, self.model = self.script, [], self.new_model()
        for name, arguments, _ in drawn:
            if not wanted <= self.cases():
                self.take([(name, *arguments)])
        return self.cases()

    def play(self):
        with closing(self.open_product(*self.at_start)) as product:
            for name, arguments, expected in self.script:
                getattr(product, name)(*arguments)
                # Nothing shows when a call that goes on waiting has polled, so a reload is given time.
                deadline = time.monotonic() + (PATIENCE_SECONDS if name == "reload" else 0)
                while (differences := product.view().differences(expected)) and time.monotonic() < deadline:
                    product.poll()
                if differences:
                    raise AssertionError(f"After {name} {arguments}, (the product, the model) have {differences}")
            product.check_record()
            self.selection.local_verdicts += product.local_verdicts


@pytest.fixture(scope="module")
def sign_on():
    with IdentityProvider() as provider:
        provider.add(SIGNS_IN + DOMAIN, [PROVIDER_GROUP])
        yield provider, provider.options(f"{PROVIDER_GROUP}=approver")


@pytest.mark.timeout(0 if LONG_RUN else 600)  # Hypothesis may shrink a failure for five minutes
@pytest.mark.filterwarnings("ignore:This grant will not cover the call")
@pytest.mark.filterwarnings("ignore:.*was given a mask.s placeholder")
@pytest.mark.parametrize("engine", ["embedded", "served", "local"])
def test_the_product_does_what_the_model_says(engine, store_address, request, tmp_path_factory, jump, monkeypatch):
    monkeypatch.setattr("openbox_governance.engine.policies.STILL_SECONDS", 0)
    monkeypatch.setattr("openbox_governance.engine.policies._PAUSE_SECONDS", 0)
    # A live resumer renews its claim by the real clock, which a jump leaves behind.
    monkeypatch.setattr("openbox_governance.store.paused.CLAIM_SECONDS", 1e8)
    monkeypatch.setattr("openbox_governance.store.paused.SPENT_CLAIM_SECONDS", 1e8)
    is_served = engine != "embedded"
    postgres = request.getfixturevalue("postgres") if store_address.startswith("postgresql:") else None
    if engine == "local" and postgres and not LONG_RUN:
        pytest.skip("an agent decides alike whatever the server keeps its record in")

    def open_product(*at_start):
        home = tmp_path_factory.mktemp("model")
        store = postgres.new_schema() if postgres else str(home / "governance.db")
        sign_on = request.getfixturevalue("sign_on") if at_start[-1] == "server" else None
        return Product(*at_start, engine=engine, sign_on=sign_on, store=store, home=home, set_clock=jump)

    def compare(cases, name, own_policies, size, at_least, parts, policies=POLICIES):
        selection = Selection(cases, parts)
        for batch in range(MOST_BATCHES + at_least):
            seeded = seed(f"{SEED} {name} {'postgresql' if postgres else 'sqlite'} {batch}")
            machine = seeded(lambda: Comparison(open_product, selection, is_served, policies, own_policies))
            run_state_machine_as_test(machine, settings=size)
            if not selection.missing() and selection.played >= at_least:
                break
        print(f"Played {selection.played} examples, {selection.steps} steps. Examples by case: {selection.reached}")
        assert not selection.missing(), "Give more weight to the moves that lead to these cases."
        print(f"Verdicts that agents gave themselves: {selection.local_verdicts}")
        assert bool(selection.local_verdicts) == (engine == "local" and policies is POLICIES)

    # A short run takes every case once on each engine and once on each store.
    if not LONG_RUN and engine != ("served" if postgres else "embedded"):
        compare(MUST_REACH_EVERYWHERE, engine, st.none(), BATCH, 0, parts=4)
        return
    # Under `restore`, a local agent asks the server at every gate.
    compare(MUST_REACH_MASKED, "masked", st.none(), MEDIUM_BATCH, LONG_RUN // 2, parts=3, policies=MASKING_POLICIES)
    compare(MUST_REACH | MUST_REACH_SERVED if is_served else MUST_REACH, engine, st.none(), BATCH, LONG_RUN, parts=5)
    if is_served:
        compare(MUST_REACH_LAYERED, "layered", OWN_POLICIES, SHORT_BATCH, LONG_RUN // 2, parts=2)
