"""How a run reads in `runs show`, and which runs a filter finds."""

import json
import random

import pytest
from typer.testing import CliRunner

from openbox_governance import Governance
from openbox_governance.approvals import Approvals
from openbox_governance.audit import Filter, list_runs, read_filter, read_period, run_tree
from openbox_governance.audit.outline import outline
from openbox_governance.cli.app import app
from openbox_governance.store import open_store, runs
from openbox_governance.store.clock import as_text, now
from tests.audit import stories
from tests.serving import event, tool_start
from tests.web import web  # noqa: F401


@pytest.fixture
def governance(store_address):
    with Governance(policy=stories.POLICY, store=store_address, approval_poll_interval_seconds=0.01) as made:
        yield made


@pytest.fixture
def command(store_address):
    def run(*words):
        result = CliRunner().invoke(app, ["runs", *words, "--store", store_address], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def test_runs_show_says_what_happened(governance, store, command, web):  # noqa: F811
    edited = command("show", stories.edited(governance, store))
    assert edited.count("tool refund") == edited.count("approved by maria at 20") == 1
    assert "amount: 600 → 150" in edited and 'ran with: {"amount": 150}' in edited
    assert "model calls 0" in edited and edited.count("model") == 1 and "not run" not in edited
    assert "error: The bank is closed." in command("show", stories.approved_and_failed(governance, store))
    assert "tool refund  rejected  (not run)" in command("show", stories.rejected(governance, store))
    small = command("show", stories.small_results(governance, web))
    for said in ("result: 0", "result: false", "result: []", 'result: ""', "HTTP 200", 'context: {"order": "A-7"}'):
        assert said in small
    assert "refused 1" in command("show", stories.delegated(governance)).splitlines()[1]
    leaked = command("show", stories.halted_on_result(governance))
    assert "refused 1" in leaked and "tool read  allow  its result: halt" in leaked
    for known in ("gpt", None):
        asked = command("show", stories.with_a_model(governance, known))
        assert "model calls 1" in asked and asked.count("── model") == 1


def test_a_run_that_is_still_going_shows_no_model_call_that_it_has_not_made(governance, command):
    for known in ("gpt", None):
        with governance.run_scope(prompt="Hello", model=known) as run:
            stories.use(governance, "count")
            shown = command("show", run.run_id)
        assert "model calls 0" in shown and "── model" not in shown


def test_json_keeps_each_pass_through_the_gate_and_ties_them_together(governance, store):
    _, prompt, check, asked, ran, _ = run_tree(store, stories.edited(governance, store)).children
    assert (check.is_prompt_check, check.continues, ran.continues) == (True, prompt.record_id, asked.record_id)
    assert asked.start.answers[0].args == ran.input == {"amount": 150}


def test_a_call_that_ran_is_not_hidden_behind_another_with_its_id(serving, command):
    served = serving(stories.POLICY)
    served.evaluate(tool_start("refund", {"amount": 600}))
    served.post(f"/api/v1/approvals/{served.waiting()['id']}/approve")
    assert served.poll("run", "call").json()["action"] == "allow"
    served.evaluate(tool_start("count", activity_id="between"))
    for amount in (1, 2):
        served.evaluate(tool_start("refund", {"amount": amount}))
    assert command("show", "run").count("tool refund") == 3


def test_filters_find_runs_by_one_and_the_same_call(governance, store, command):
    def found(**given):
        return [run.run_id for run in list_runs(store, read_filter(**given))]

    mixed, leaked = stories.two_customers(governance), stories.halted_on_result(governance)
    stories.halted_on_prompt(governance)
    with governance.run_scope() as going:
        stories.use(governance, "count", shadow={"verdict": "block", "rule_id": "trial", "reason": ""})
        assert found(statuses=["running"]) == [going.run_id]
    assert found(context=[" customer = 2 ", "region=south"], verdicts=[" Block "]) == [mixed]
    assert found(context=["customer=1"], verdicts=["block"]) == found(context=["customer=1", "region=south"]) == []
    assert found(rules=["trial"]) == found(rules=["trial"], shadow_verdicts=["block"]) == [mixed]
    assert found(shadow_verdicts=["halt"]) == found(rules=["trial"], verdicts=["allow"]) == []
    assert found(rules=["never"], shadow_verdicts=["block"]) == found(shadow=True, context=["customer=2"]) == []
    assert found(rules=["leak "], verdicts=["halt"], identity=" agent\t") == [leaked]
    assert len(found(rules=["rude"], verdicts=["halt"])) == 1
    assert found(statuses=["failed", "completed"]) == [going.run_id, mixed]
    listed = command("list", "--rule", "trial", "--shadow-verdict", "block", "--status", "failed", "--json")
    assert [run["run_id"] for run in json.loads(listed)] == [mixed]


def test_with_a_rule_the_period_is_that_of_its_verdict(serving, jump):
    served = serving(stories.POLICY)
    for run_id, tool in (("ended", "count"), ("open", "count"), ("earlier", "wipe")):
        served.evaluate(tool_start(tool, run_id=run_id))
    jump(120)
    since = as_text(now() - 10**6)
    for run_id in ("ended", "open", "new"):
        served.evaluate(tool_start("wipe", run_id=run_id, activity_id="late"))
    served.evaluate(event("WorkflowCompleted", "ended"))

    def found(**query):
        reply = served.get("/api/v1/runs", params={"rule": "never", "verdict": "block", **query})
        return [run["run_id"] for run in reply.json()["runs"]]

    assert found(since=since) == ["new", "open", "ended"]
    assert found(since=since, after="open") == found(since=since, status="completed") == ["ended"]
    assert found(until=since) == ["earlier"]
    assert found(since=since, identity="other") == found(shadow="any") == []


@pytest.mark.parametrize(
    "text",
    [
        "2026-12-31 10:34:48 +01:00",
        "2026-12-31 09:34:48 UTC",
        "\t2026-12-31\xa0 04:04:48 -05:30\n",
        "2026-12-31 09:34:48",
    ],
)
def test_a_time_copied_from_a_list_stands_for_its_whole_second(text):
    assert [as_text(at)[11:] for at in read_period(text)] == ["09:34:48.000Z", "09:34:49.000Z"]


def test_quotes_keep_the_spaces_that_a_value_really_has():
    assert read_filter(context=['a=" b"', 'c="d"', "e = f=g "]).context == {"a": " b", "c": '"d"', "e": "f=g"}


HARMS = [
    *(f"body = '{body}'" for body in ("{", "[]", '{"shadow":5,"origins":7,"tokens":"x","reason":{},"policy":[]}')),
    """body = '{"approval_id":[],"by":1,"args":2,"voids":3,"tags":4,"cost_usd":NaN,"event":{"metadata":5}}'""",
    *("body = NULL", "body = CAST(x'7bff' AS TEXT)", "body = x'00'", "name = x'ff'", "verdict = x'ff'"),
    *("rule_id = 'other'", "at = 'soon'", "at = 9e18", "kind = x'ff'", "event_key = x'ff'", "erased_by = 'x'"),
]


@pytest.mark.only_on("sqlite", "only SQLite lets a column hold another type")
def test_any_one_damaged_record_is_named_and_the_rest_still_shows(governance, store, command, store_address):
    with governance.run_scope(prompt="Go") as run:
        stories.edited(governance, store)
        stories.use(governance, "lookup", "last")
    with store.read() as tx:
        columns = "at, event_key, kind, name, verdict, rule_id, body, erased_by"
        kept = tx.execute(f"SELECT {columns}, id FROM records WHERE run_id <> ''").fetchall()
    chance = random.Random(19)
    for harm in HARMS:
        for row in chance.sample(kept, 5):
            with store.write() as tx:
                tx.execute(f"UPDATE records SET {harm} WHERE id = ?", row[-1:])
            shown = command("show", run.run_id)
            assert f"Record {row[-1]} is damaged" in shown, (harm, row)
            assert "refund" in shown and ("lookup" in shown or '"last"' in shown)
            assert len(list(list_runs(store, Filter()))) == 2
            list(list_runs(store, Filter(rules=("trial",))))
            run_tree(store, run.run_id)
            with store.write() as tx:
                tx.execute(f"UPDATE records SET ({columns}) = (?, ?, ?, ?, ?, ?, ?, ?) WHERE id = ?", row)


def test_every_record_is_in_exactly_one_step_in_whatever_order_events_come(serving, store_address):
    served, chance = serving(stories.POLICY), random.Random(7)
    for _ in range(80):
        run_id, activity = chance.choice(["top", "sub"]), {"activity_id": chance.choice("abcd")}
        about = {"resumes": chance.choice([None, *"abcd"]), "parent_activity_id": "a", "parent_run_id": "top"}
        span = {"span_id": chance.choice("12"), "stage": "started", "hook_type": "db_query", "db_statement": "SELECT 1"}
        served.evaluate(tool_start("count", run_id="top", activity_id="a"))
        served.evaluate(
            chance.choice(
                [
                    tool_start("refund", {"amount": chance.randrange(300)}, run_id, **activity, metadata=about),
                    tool_start("refund", run_id=run_id, **activity, hook_trigger=True, spans=[span]),
                    event("ActivityCompleted", run_id, **activity, activity_type="refund", status="failed"),
                    event("SignalReceived", run_id, signal_name="user_prompt", signal_args=[str(chance.random())]),
                ]
            )
            | {"metadata": about}
        )
    with open_store(store_address) as store, store.read() as tx:
        placed = sorted(each.id for node in outline(tx, runs.find(tx, "top")).below() for each in node.headings)
        assert placed == [row[0] for row in tx.execute("SELECT id FROM records WHERE run_id <> '' ORDER BY id")]


def test_refused_work_did_not_run_and_a_stop_is_no_verdict_on_a_result(store_address, store, command, tmp_path):
    policy = {"rules": [{"id": "no-key", "event": "file", "when": "file.path.endsWith('.key')", "verdict": "block"}]}
    with Governance(policy=policy, store=store_address) as governance:
        with stories.REFUSED, governance.run_scope() as writer, governance.activity("save"):
            open(tmp_path / "a.key", "w").close()
        with stories.REFUSED, governance.run_scope() as stopped, governance.activity("slow"):
            Approvals(store).cancel(stopped.run_id, by="maria")
    assert "a.key  block  (not run)" in command("show", writer.run_id)
    shown = command("show", stopped.run_id)
    assert "its result" not in shown and "halted by the time its end was recorded" in shown
