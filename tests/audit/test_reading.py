import csv
import io
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from openbox_governance import audit
from openbox_governance.audit import AuditError, Filter, RunTree, listing, read_filter, read_period
from openbox_governance.store import StoreError, records, runs
from openbox_governance.store.clock import as_text, now
from tests.audit.trail import append, change, governed, record_id, use


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("2026-03", "2026-03-01T00", "2026-04-01T00"),
        ("2026-12", "2026-12-01T00", "2027-01-01T00"),
        ("2028-02-29", "2028-02-29T00", "2028-03-01T00"),
        ("2026-03-31T09:00", "2026-03-31T09", "2026-03-31T09"),
        ("2026-03-31T09:00+02:00", "2026-03-31T07", "2026-03-31T07"),
    ],
)
def test_a_period_is_read_in_utc_unless_it_has_an_offset(text, start, end):
    assert [as_text(at)[:13] for at in read_period(text)] == [start, end]


def test_a_duration_counts_back_from_now():
    assert now() - read_period("2d")[0] == pytest.approx(2 * 86400e6, rel=1e-3)


@pytest.mark.parametrize(
    "given",
    [
        *({"since": text} for text in ("", "March", "2026-13", "2026-02-30", "9" * 30 + "d", "9999-12", "-1d")),
        {"since": "2026-04", "until": "2026-03"},
        *({"verdicts": ["deny"]}, {"kinds": ["tools"]}, {"tools": ["\udcff"]}),
        *({"context": pairs} for pairs in (["42"], ["=42"], ["a=1", "a=2"])),
    ],
)
def test_a_bad_filter_is_refused_and_not_left_to_match_nothing(given):
    with pytest.raises(AuditError):
        read_filter(**given)


@pytest.mark.parametrize(
    ("given", "count"),
    [
        ({}, 3),
        ({"tools": ["refund"]}, 2),
        ({"tools": ["lookup", "wipe"]}, 2),
        ({"tools": ["refund"], "context": ["customer=42"]}, 1),
        ({"context": ["customer=7", "name=Zelda-name"]}, 0),
        ({"context": ["customer=8"]}, 0),
        ({"verdicts": ["BLOCK"]}, 1),
        ({"verdicts": ["approved"]}, 1),
        ({"tools": ["wipe"], "verdicts": ["allow"]}, 0),
        ({"since": "1h"}, 3),
        ({"since": "2999-01"}, 0),
        ({"until": "1h"}, 0),
    ],
)
def test_lists_and_searches_agree_on_a_filter(served, given, count):
    wanted = read_filter(**given)
    listed = [run.run_id for run in audit.list_runs(served, wanted)]
    assert len(listed) == count
    assert {record.run_id for record in audit.search(served, wanted)} == set(listed)


@pytest.fixture
def many(store):
    with store.write() as tx:
        for number in range(250):
            name = f"run-{number}"
            runs.add(tx, runs.Run(name, name, "", "a", None, name, 0, 0, "paused", None, None, "", None, number // 7))
    return store


def test_paging_loses_and_repeats_no_run_when_times_are_equal(many):
    listed = [run.run_id for run in audit.list_runs(many, Filter())]
    assert len(set(listed)) == len(listed) == 250 > 2 * listing.PAGE
    assert [run.run_id for run in audit.list_runs(many, Filter(), after=listed[30])] == listed[31:]


def test_a_run_is_found_by_a_unique_prefix_only(many):
    assert audit.run_tree(many, "run-1").run.run_id == "run-1"
    for prefix, why in (("run", "more of the id"), ("run_", "No run"), ("", "No run")):
        with pytest.raises(AuditError, match=why):
            audit.run_tree(many, prefix)


def test_the_tree_holds_verdicts_shadows_and_who_approved(served):
    tree = audit.run_tree(served, next(audit.list_runs(served, Filter(context={"customer": 42}))).run_id[:8])
    lookup, refund = (step for step in tree.children if step.kind == "tool")
    assert (lookup.input, lookup.output, lookup.outcome) == ({"who": "Zelda-argument"}, "Zelda-result", "completed")
    assert (lookup.start.verdict, lookup.start.shadow.rule_id) == ("allow", "trial")
    assert (refund.start.verdict, refund.start.rule_id, refund.start.reason) == ("require_approval", "big", "Big.")
    answer = refund.start.answers[0]
    assert (answer.state, answer.by, answer.reason) == ("approved", "risk", "Zelda-note")
    assert (tree.run.approved_by, tree.run.context["customer"]) == (("risk",), 42)


def test_work_and_sub_agents_stand_under_their_tool(store, store_address, tmp_path):
    with governed(store_address) as governance, governance.activity("research", {}):
        (tmp_path / "notes").write_text("x")
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute("SELECT 1")
        subprocess.run([sys.executable, "-Sc", ""], check=True)
        with governance.run_scope(agent_name="Reader"):
            use(governance, "lookup")
    top = next(run for run in audit.list_runs(store, Filter()) if run.parent_id is None)
    (tool,) = (step for step in audit.run_tree(store, top.run_id).children if step.kind == "tool")
    *work, reader = tool.children
    assert list(dict.fromkeys(step.kind for step in work)) == ["file", "db", "process"]
    assert all(step.input and step.outcome == "completed" for step in work)
    assert isinstance(reader, RunTree) and reader.run.agent == "Reader"
    assert [step.name for step in reader.children if step.kind == "tool"] == ["lookup"]


def test_a_completion_without_a_start_and_work_without_an_end_still_show(many):
    with many.write() as tx:
        runs.change(tx, runs.find(tx, "run-9"), ended_at=1)
        event = {"event": {"result": 5, "metadata": [], "duration_ms": "soon"}}
        records.append(tx, 0, records.Entry("run-9", "end a", "tool_result", "t", "allow", None, event))
        records.append(tx, 0, records.Entry("run-9", "operation b c", "operation", "t", "allow", None, {}))
    shown = [(step.kind, step.output, step.outcome) for step in audit.run_tree(many, "run-9").children]
    assert shown == [("tool_result", 5, "completed"), ("operation", None, "outcome unknown")]


def cell(store, value):
    append(store, 1, reason=value)
    text = "".join(audit.as_csv(audit.export_rows(store, Filter())))
    assert text.startswith("\ufeff") and text.encode()
    (row,) = csv.DictReader(io.StringIO(text[1:]))
    return row["reason"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", "  =1", "007", "4111111111111111", "1e5", "3/4", "TRUE"])
def test_a_spreadsheet_reads_formulas_and_numbers_as_text(store, text):
    assert cell(store, text) == f"'{text}"


@pytest.mark.parametrize(
    ("value", "shown"),
    [("\t=1", "\\t=1"), ('é",\n=1', 'é",\\n=1'), ("\ud800", "\\ud800"), ({"a": "\x85"}, json.dumps({"a": "\x85"}))],
)
def test_no_value_leaves_its_cell(store, value, shown):
    assert cell(store, value) == shown


def test_a_cell_is_cut_to_what_a_spreadsheet_holds(store):
    assert len(cell(store, "😀" * 20_000).encode("utf-16-le")) // 2 < 32_767


def test_a_damaged_record_is_an_error_that_points_to_verify(served, store_address):
    change(store_address, "UPDATE records SET body = '{' WHERE id = ?", damaged := record_id(store_address, 2))
    with pytest.raises(StoreError, match=rf"Record {damaged} .* verify"):
        list(audit.search(served, Filter()))
