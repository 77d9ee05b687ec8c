"""Random steps that mix the features are taken by the product and by a reference model, and the two must agree.

MODEL_EXAMPLES=300 makes a long run, and MODEL_SEED=2 draws other steps.
"""

import os
import sys
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.model.product import Product
from tests.model.reference import Reference
from tests.model.steps import POLICIES, next_steps, pick, runs

LONG_RUN = int(os.environ.get("MODEL_EXAMPLES", "0"))
SEED = os.environ.get("MODEL_SEED", "1")
# Examples are drawn in small batches. In a large one, Hypothesis makes most of them by varying a few.
BATCH = settings(
    max_examples=10,
    stateful_step_count=70,
    phases=[Phase.generate, Phase.shrink],
    report_multiple_bugs=False,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
MOST_BATCHES = 50

# Each must come up on each engine and store: a step, or a case that the reference model counts.
MUST_REACH = {
    *("start", "think", "turn", "resume", "give_up", "finish", "stop", "reload", "jump"),
    *("approve", "approve_too_late", "reject", "grant", "revoke", "grant ran out"),
    *("ran allowed", "ran granted", "ran approved", "ran edited", "ran approved after a pause"),
    *("refused: block", "refused: halt", "refused: limit", "refused: after", "refused: overruled"),
    *("refused: rejected", "refused: expired", "refused: duplicate of a paused call"),
    *("budgets.tool_calls", "budgets.model_calls", "budgets.tokens", "budgets.seconds", "budgets.depth"),
    *("asked again by a limit", "grant for an object passed over", "arguments changed in a pause"),
    *("asked in a sub-agent", "sub-agent ended its parent"),
}


class Selection:
    """Which examples the product plays. Drawing one is much quicker than playing it.

    So a short run draws many, and plays those with a case that the product has not yet met `times` times.
    """

    def __init__(self, times):
        self.times, self.reached, self.has_failed = times, Counter(), False
        self.played = self.steps = 0

    def missing(self):
        return {case for case in MUST_REACH if self.reached[case] < self.times}

    def wants(self, cases):
        is_new = bool(cases & self.missing())
        return is_new or bool(LONG_RUN) or self.has_failed  # Hypothesis shrinks a failure by trying its parts


class Comparison(RuleBasedStateMachine):
    """The model takes each step as it is drawn. The product then takes the same steps, and is compared after each.

    There is one rule, so that the moves keep their weights. Of several rules, Hypothesis would switch some off.
    """

    def __init__(self, open_product, selection):
        super().__init__()
        self.open_product, self.selection, self.script = open_product, selection, []

    @initialize(policy=POLICIES, tells_model=pick(True, True, False))
    def set_up(self, policy, tells_model):
        self.model, self.at_start = Reference(policy, tells_model), (policy, tells_model)

    @rule(steps=st.runner().flatmap(lambda self: next_steps(self.model)))
    def take(self, steps):
        for name, *arguments in steps:
            self.model.reached[name] += 1
            getattr(self.model, name)(*arguments)
            self.script.append((name, arguments, self.model.view()))

    def teardown(self):
        if sys.exception() or not self.script or not self.selection.wants(cases := set(+self.model.reached)):
            return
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

    def play(self):
        with closing(self.open_product(*self.at_start)) as product:
            for name, arguments, expected in self.script:
                getattr(product, name)(*arguments)
                if differences := product.view().differences(expected):
                    raise AssertionError(f"After {name} {arguments}, (the product, the model) have {differences}")
            product.check_record()


@pytest.mark.timeout(0 if LONG_RUN else 600)  # Hypothesis may shrink a failure for five minutes
@pytest.mark.filterwarnings("ignore:This grant will not cover the call")
@pytest.mark.parametrize("engine", ["embedded", "served"])
def test_the_product_does_what_the_model_says(engine, store_address, request, tmp_path_factory, jump, monkeypatch):
    monkeypatch.setattr("openbox_governance.engine.policies.STILL_SECONDS", 0)
    monkeypatch.setattr("openbox_governance.engine.policies._PAUSE_SECONDS", 0)
    postgres = request.getfixturevalue("postgres") if store_address.startswith("postgresql:") else None

    def open_product(policy, tells_model):
        home = tmp_path_factory.mktemp("model")
        store = postgres.new_schema() if postgres else str(home / "governance.db")
        return Product(policy, tells_model, served=engine == "served", store=store, home=home, set_clock=jump)

    selection = Selection(times=1 if postgres or engine == "served" else 2)
    for batch in range(MOST_BATCHES + LONG_RUN):
        seeded = seed(f"{SEED} {engine} {'postgresql' if postgres else 'sqlite'} {batch}")
        run_state_machine_as_test(seeded(lambda: Comparison(open_product, selection)), settings=BATCH)
        if not selection.missing() and selection.played >= LONG_RUN:
            break
    print(f"Played {selection.played} examples, {selection.steps} steps. Examples by case: {selection.reached}")
    assert not selection.missing(), "Give more weight to the moves that lead to these cases."
