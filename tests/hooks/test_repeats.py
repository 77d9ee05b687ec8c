"""`fold_repeats`: work that a tool repeats reuses its verdict, and is recorded as a count."""

# The order of a Governance, a context and a call is what these tests are about, so each has its own `with`.
# ruff: noqa: SIM117

import contextlib
import contextvars
import itertools
import json
import random
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from openbox_governance import Governance, GovernanceBlockedError, GovernanceHaltError
from openbox_governance.audit import Filter, erase, verify
from openbox_governance.audit.export import export_rows
from openbox_governance.freezes import Freezes
from openbox_governance.observe import ApprovalRequested, FileChanged, VerdictGiven
from openbox_governance.policy import PolicyError, load_policy
from openbox_governance.run import repeats
from tests.audit.trail import use
from tests.authoring.recording import command
from tests.browsing import Visitor
from tests.observe.conftest import otel  # noqa: F401
from tests.serving import event, until

pytestmark = pytest.mark.only_on("sqlite", "repeats are folded above the store")

NO_DROP = {"id": "no-drop", "event": "db", "when": 'db.operation == "DROP"', "verdict": "block"}


def folding(*rules, **fields):
    return {"version": 1, "fold_repeats": True, "rules": [NO_DROP, *rules], **fields}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """It stands still, so that no verdict grows old. Inside `with clock.later(n)` it is n seconds ahead."""
    stopped, ahead = time.monotonic(), []

    @contextlib.contextmanager
    def later(seconds):
        ahead.append(seconds)
        try:
            yield
        finally:
            ahead.clear()

    def monotonic():
        return time.monotonic() + ahead[0] if ahead else stopped

    monkeypatch.setattr(repeats, "time", SimpleNamespace(monotonic=monotonic, time_ns=time.time_ns))
    return SimpleNamespace(later=later)


@pytest.fixture
def early(monkeypatch):
    """Fold from a call's third operation on."""
    monkeypatch.setattr("openbox_governance.run.operation.JUDGED_ONE_BY_ONE", 2)


@contextlib.contextmanager
def database_in(governance, tool="load"):
    with contextlib.closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        connection.execute("CREATE TABLE t (a UNIQUE)")
        with governance.activity(tool, {}):
            yield connection


def select(connection, times, text="SELECT 1"):
    for _ in range(times):
        connection.execute(text)


def work(store):
    return [row for row in export_rows(store, Filter()) if row["kind"] == "operation"]


def count_in(row):
    return row["body"]["event"]["metadata"].get("repeats")


def counts(store):
    """For each row of work, None if it was judged, and else its count."""
    return list(map(count_in, work(store)))


def test_repeats_after_the_first_hundred_are_one_count_before_the_completion(judged_by, store, store_address):
    with Governance(**judged_by(folding())) as governance, database_in(governance) as connection:
        for number in range(2000):
            connection.execute("INSERT INTO t VALUES (?)", (number,))
    assert counts(store) == [None] * 100 + [1900]
    *_, count, end, completion, _ = export_rows(store, Filter())
    assert [row["kind"] for row in (count, end, completion)] == ["operation", "operation_result", "tool_result"]
    assert (count["verdict"], count["outcome"], end["body"]["event"]["spans"][0]["rowcount"]) == (
        "allow",
        "completed",
        1900,
    )
    assert "1,900 repeats" in count["caveats"] and count["input"] == {"db_statement": "INSERT INTO t VALUES (?)"}
    assert "(completed, 1,900 repeats" in command("runs", "show", "--store", store_address).out
    command("audit", "export", "--store", store_address, "--output", "all.jsonl")
    assert verify(store).ok and command("audit", "verify", "--file", "all.jsonl").status == 0


@pytest.mark.usefixtures("early")
class TestFromTheThirdOperation:
    def test_each_call_and_each_context_has_verdicts_of_its_own(self, store, store_address):
        rule = {"id": "ones", "event": "db", "when": "type(context.level) != int", "verdict": "block"}
        with Governance(policy=folding(rule), store=store_address) as governance, governance.context(level=1):
            with pytest.raises(GovernanceBlockedError, match="ones"), governance.run_scope():
                with database_in(governance) as connection:
                    select(connection, 4)
                with database_in(governance) as connection:
                    select(connection, 3)
                    with governance.context(level=True):  # equal to 1 in Python, and not to a rule
                        select(connection, 1)
        assert counts(store) == [None, None, 2, None, None, None, 1]

    def test_a_count_has_the_context_of_its_work_and_is_erased_with_it(self, store, store_address):
        with Governance(policy=folding(), store=store_address) as governance, database_in(governance) as connection:
            with governance.context(customer=42):
                select(connection, 5, "SELECT 'private'")
        assert [row["context"] for row in work(store)] == [{"customer": 42}] * 3
        erase(store, Filter(context={"customer": 42}), by="me")
        assert "private" not in json.dumps(list(export_rows(store, Filter()))) and verify(store).ok

    @pytest.mark.parametrize(
        "rule",
        [
            {"limit": {"max": 50}},
            {"after": "other"},
            {"when": "run.tool_calls > 50"},
            {"when": 'vouched("nothing")'},
            {"mode": "shadow"},
            {"verdict": "require_approval"},
        ],
        ids=str,
    )
    def test_only_a_plain_allow_that_rests_on_no_history_is_reused(self, rule, store, store_address):
        policy = folding({"id": "r", "event": "db", "tool": "load", "verdict": "block"} | rule, tools={"other": {}})
        with Governance(policy=policy, store=store_address, session_id="s") as governance:
            if "verdict" in rule:
                governance.approvals.grant(rule="r", session_id="s", by="me")
            for tool in ("load", "unruled"):
                with database_in(governance, tool) as connection:
                    select(connection, 5)
        assert counts(store) == [None] * 5 + [None, None, 3]

    def test_an_approval_is_not_reused(self, store, store_address):
        policy = folding({"id": "ask", "event": "db", "verdict": "require_approval"})
        with Governance(policy=policy, store=store_address, approval_poll_interval_seconds=0.01) as governance:
            desk = governance.approvals
            governance.subscribe(lambda _: [desk.approve(each.id, by="me") for each in desk.pending()])
            with database_in(governance) as connection:
                select(connection, 4)
        assert [row["approver"] for row in work(store)] == ["me"] * 4

    def test_a_limit_on_files_keeps_a_script_that_redirects_from_being_folded(self, store, store_address):
        policy = folding({"id": "few", "event": "file", "limit": {"max": 3}, "verdict": "block"})
        with Governance(policy=policy, store=store_address) as governance:
            with pytest.raises(GovernanceBlockedError, match="few"), governance.activity("run", {}):
                for _ in range(5):
                    subprocess.run("echo x >> lines", shell=True, check=True)
        assert Path("lines").read_text() == "x\n" * 3

    @pytest.mark.parametrize(("base", "own", "last"), [(True, True, 3), (True, False, None), (False, True, None)])
    def test_with_a_file_for_the_agent_both_must_say_so(self, base, own, last, serving, store):
        Path("own.yaml").write_text(yaml.safe_dump({"fold_repeats": own}))
        served = serving(folding(fold_repeats=base), policy_for={"agent": "own.yaml"})
        with Governance(**served.options) as governance, database_in(governance) as connection:
            select(connection, 5)
        assert counts(store)[-1] == last

    def test_a_limit_in_the_agents_file_alone_counts_every_repeat(self, serving):
        few = {"id": "few", "event": "db", "limit": {"max": 4}, "verdict": "block"}
        Path("own.yaml").write_text(yaml.safe_dump(folding(few)))
        with Governance(**serving(folding(), policy_for={"agent": "own.yaml"}).options) as governance:
            with pytest.raises(GovernanceBlockedError, match="few"), database_in(governance) as connection:
                select(connection, 5)

    def test_a_server_that_does_not_offer_it_hears_of_every_operation(self, fake_core):
        with Governance(**fake_core.options) as governance, database_in(governance) as connection:
            select(connection, 5)
        assert len(fake_core.find(hook="db_query")) == 10

    def test_a_freeze_bites_once_the_verdict_is_a_second_old(self, judged_by, store, clock):
        with Governance(**judged_by(folding())) as governance:
            with pytest.raises(GovernanceBlockedError, match="Frozen"), database_in(governance) as connection:
                select(connection, 5)
                Freezes(store).add(tool="load", by="me", reason="Enough.")
                with clock.later(1):
                    select(connection, 1)
        assert [(count_in(row), row["verdict"]) for row in work(store)[2:]] == [(3, "allow"), (None, "block")]

    @pytest.mark.parametrize("news", ["refusal", "halt", "freeze"])
    def test_what_the_run_has_heard_bites_at_once(self, news, store, store_address):
        policy = folding({"id": "stop", "tool": "stop", "verdict": "halt"})
        with Governance(policy=policy, store=store_address, on_tool_block="tell_model") as governance:
            with pytest.raises((GovernanceBlockedError, GovernanceHaltError)), governance.run_scope():
                beside = contextvars.copy_context()
                with database_in(governance) as connection:
                    for number in range(5):
                        connection.execute("INSERT INTO t VALUES (?)", (number,))
                    if news == "freeze":
                        governance.freezes.add(tool="load", by="me", reason="Enough.")
                    with pytest.raises((GovernanceBlockedError, GovernanceHaltError)):
                        if news == "refusal":
                            connection.execute("DROP TABLE t")
                        else:
                            beside.run(use, governance, "stop" if news == "halt" else "load")
                    with contextlib.suppress(GovernanceBlockedError, GovernanceHaltError):
                        connection.execute("INSERT INTO t VALUES (?)", (5,))
                    changes = connection.total_changes
        assert changes == 5 and 3 in counts(store)

    @pytest.mark.parametrize("ending", ["error", "interrupt", "closed", "no end event"])
    def test_the_count_is_recorded_however_the_call_ends(self, ending, judged_by, store):
        options = judged_by(folding()) | {"send_tool_end_event": ending != "no end event"}
        with Governance(**options) as governance, contextlib.suppress(ValueError, KeyboardInterrupt):
            with database_in(governance) as connection:
                select(connection, 6)
                if ending == "closed":
                    governance.close()
                elif ending != "no end event":
                    raise ValueError if ending == "error" else KeyboardInterrupt
        assert counts(store) == [None, None, 4]
        kinds = [row["kind"] for row in export_rows(store, Filter())]
        assert kinds[-2:] == ["tool_result", "run_ended"] and kinds.count("operation_result") == 3

    def test_a_repeat_that_outlives_its_call_is_counted_and_later_work_is_judged(self, store, store_address):
        began, finish = threading.Event(), threading.Event()

        def slowly():
            began.set()
            finish.wait(30)
            yield ()

        def go_on():
            connection.executemany("DELETE FROM t", slowly())
            connection.execute("DELETE FROM t")

        with Governance(policy=folding(), store=store_address) as governance, governance.run_scope():
            with contextlib.closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
                with governance.activity("load", {}):
                    connection.execute("CREATE TABLE t (a)")
                    select(connection, 2, "DELETE FROM t")
                    (thread := threading.Thread(target=go_on)).start()
                    began.wait(30)
                finish.set()
                thread.join()
        assert counts(store) == [None, None, 1, 1, None]
        assert [row["outcome"] for row in work(store)[2:]] == ["completed", "failed", "completed"]

    def test_requests_are_counted_by_status_and_processes_too(self, store, store_address, web):
        with Governance(policy=folding(), store=store_address) as governance, httpx.Client(trust_env=False) as client:
            with governance.activity("fetch", {}):
                for _ in range(5):
                    client.get(f"{web.url}/page")
            with governance.activity("run", {}):
                for _ in range(5):
                    subprocess.run(["true"], check=True)
        assert counts(store) == [None, None, 3] * 2 and len(web.paths) == 5
        ends = [row["body"]["event"]["spans"][0] for row in export_rows(store, Filter(kinds=("operation_result",)))]
        assert [span.get("http_status_code") for span in ends[:3]] == [200] * 3

    def test_listeners_hear_of_every_change_to_a_file_and_the_span_has_the_count(self, store_address, otel):  # noqa: F811
        heard, policy = [], folding(redact=[{"find": ["email"], "in": ["record"]}])
        with Governance(policy=policy, store=store_address) as governance:
            governance.subscribe(heard.append)
            with governance.activity("write", {}):
                for _ in range(6):
                    Path("kim@example.com").write_text("x")
        changes = [Path(each.path).name for each in heard if isinstance(each, FileChanged)]
        assert changes == ["<EMAIL_ADDRESS>"] * 6
        assert sum(isinstance(each, VerdictGiven) and each.stage == "file" for each in heard) == 2
        (tool,) = (span for span in otel.spans if span.name == "execute_tool write")
        assert (tool.attributes["openbox.repeats"], tool.attributes["openbox.repeats.failed"]) == (4, 0)

    def test_a_governance_that_does_not_fold_still_judges_each(self, store, store_address):
        limit = {"rules": [{"id": "few", "event": "db", "limit": {"max": 4}, "verdict": "block"}]}
        with (
            Governance(policy=folding(), store=store_address) as outer,
            Governance(policy=limit, store=":memory:") as inner,
        ):
            with pytest.raises(GovernanceBlockedError, match="few"), outer.activity("outer", {}):
                with database_in(inner) as connection:
                    select(connection, 5)
        # The first is the statement that makes the table. The one that was refused did not run, and is not counted.
        assert [(count_in(row), row["outcome"]) for row in work(store)[2:]] == [(3, "completed")]

    def test_a_verdict_that_grows_old_while_another_governance_waits_is_not_reused(self, store, store_address, clock):
        ask = {"rules": [{"id": "ask", "event": "db", "verdict": "require_approval"}]}
        with (
            Governance(policy=folding(), store=store_address) as outer,
            Governance(policy=ask, store=":memory:", approval_poll_interval_seconds=0.01) as inner,
            contextlib.ExitStack() as waited,
        ):

            def approve(request):
                if next(asked) == 4:
                    outer.freezes.add(tool="outer", by="me", reason="Enough.")
                    waited.enter_context(clock.later(600))
                inner.approvals.approve(request.approval_id, by="me")

            asked = itertools.count(1)
            inner.subscribe(approve, types=[ApprovalRequested])
            with pytest.raises(GovernanceBlockedError, match="Frozen"), outer.activity("outer", {}):
                with database_in(inner) as connection:
                    select(connection, 4)

    def test_the_console_shows_a_count_and_a_replay_counts_each_repeat(self, serving, store, store_address):
        served = serving(folding())
        with Governance(**served.options) as governance, database_in(governance) as connection:
            select(connection, 30)
        page = Visitor(served, "approver").get(f"/runs/timeline?id={work(store)[0]['run_id']}")
        assert "28 repeats" in page.text
        for most, changed in ((30, 0), (29, 28)):
            limit = {"id": "few", "event": "db", "limit": {"max": most}, "verdict": "block"}
            Path("new.yaml").write_text(yaml.safe_dump(folding(limit)))
            found = command("policy", "replay", "new.yaml", "--store", store_address, "--json").json()
            assert found["changed"] == changed == sum(call["repeats"] for call in found["calls"])

    def test_a_count_keeps_the_policy_that_allowed_it(self, store, store_address):
        (file := Path("live.yaml")).write_text(yaml.safe_dump(folding()))
        with Governance(policy=file, store=store_address) as governance, database_in(governance) as connection:
            select(connection, 5)
            file.write_text(yaml.safe_dump(folding({"id": "none", "event": "db", "verdict": "block"})))
            first = work(store)[0]["policy"]
            until(lambda: use(governance, "other") or list(export_rows(store, Filter()))[-1]["policy"] != first)
        assert {(row["verdict"], row["policy"]) for row in work(store)} == {("allow", first)}

    def test_threads_with_any_mix_of_work_leave_exact_totals(self, store, store_address, clock):
        done, lock = Counter(), threading.Lock()

        def mix(seed):
            chance = random.Random(seed)
            with contextlib.closing(sqlite3.connect(":memory:")) as connection:
                for _ in range(400):
                    text, value = f"SELECT {chance.randrange(4)}, json(?)", chance.choice(["1", "1", "{"])
                    outcome = "completed"
                    try:
                        with clock.later(1) if chance.random() < 0.01 and not seed else contextlib.nullcontext():
                            connection.execute(text, (value,))
                    except sqlite3.OperationalError:
                        outcome = "failed"
                    with lock:
                        done[text, outcome] += 1

        with Governance(policy=folding(), store=store_address) as governance, governance.activity("load", {}):
            threads = [threading.Thread(target=mix, args=(seed,)) for seed in range(4)]
            for step in (threading.Thread.start, threading.Thread.join):
                list(map(step, threads))
        recorded = Counter()
        for row in work(store):
            recorded[row["input"]["db_statement"], row["outcome"]] += count_in(row) or 1
        assert recorded == done and any(counts(store))


def test_a_count_that_follows_no_allow_is_recorded_as_unchecked(serving, store):
    span = {"span_id": "b", "hook_type": "db_query", "db_statement": "DROP TABLE t"}
    about = {"activity_id": "call", "activity_type": "load", "hook_trigger": True, "spans": [span]}
    served = serving(folding())
    for run_id, count in (("counted", 5), ("no count", True), ("negative", -1)):
        served.evaluate(event("ActivityStarted", run_id, **about, metadata={"repeats": count, "repeat_of": "a"}))
    counted, *others = work(store)
    assert "unchecked" in counted["caveats"] and counted["shadow"]["rule_id"] == "no-drop"
    assert [row["verdict"] for row in others] == ["block"] * 2


def test_a_count_of_work_that_was_blocked_is_recorded_as_having_run_unchecked(serving, store):
    served = serving(folding())
    for span_id, metadata in (("a", {}), ("b", {"repeats": 5, "repeat_of": "a"})):
        span = {"span_id": span_id, "hook_type": "db_query", "db_statement": "DROP TABLE t"}
        about = {"activity_id": "call", "activity_type": "load", "hook_trigger": True, "spans": [span]}
        served.evaluate(event("ActivityStarted", **about, metadata=metadata))
    first, counted = work(store)
    assert (first["verdict"], counted["verdict"]) == ("block", "allow") and "unchecked" in counted["caveats"]


def test_the_key_takes_true_or_false_and_the_starters_set_it():
    with pytest.raises(PolicyError, match='"fold_repeats" must be true or false, but it is "yes"'):
        load_policy({"fold_repeats": "yes"})
    starters = list((Path(repeats.__file__).parents[1] / "authoring" / "starters").glob("*.yaml"))
    assert starters and all(load_policy(file).fold_repeats for file in starters)
    assert not load_policy({}).fold_repeats
