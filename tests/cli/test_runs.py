import json

import pytest
from typer.testing import CliRunner

from openbox_governance.audit import AuditError
from openbox_governance.cli.app import app
from openbox_governance.store import open_store, records
from openbox_governance.store import runs as stored
from tests.audit.trail import governed, serve_customers, use


@pytest.fixture
def runs(store_address):
    def run(*words):
        result = CliRunner().invoke(app, ["runs", *words, "--store", store_address], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run


def test_the_list_names_the_approver_and_the_tree_says_why(runs, store_address):
    serve_customers(store_address)
    _, row = runs("list", "--tool", "refund", "--context", "customer=42").stdout.splitlines()
    assert "risk" in row
    shown = runs("show", row.split()[0]).stdout
    for said in ("require_approval [big] Big.", "approved by risk", "Zelda-note", "in shadow: block [trial]"):
        assert said in shown
    assert json.loads(runs("show", row.split()[0], "--json").stdout)["run"]["approved_by"] == ["risk"]
    empty = runs("list", "--until", "2020-01")
    assert "No runs" in empty.stdout and "(UTC): before 2020-02-01" in empty.stderr


def test_without_an_id_the_newest_run_is_shown_and_not_its_sub_agent(runs, store_address):
    with governed(store_address) as governance:
        with pytest.raises(AuditError, match="no run yet"):
            runs("show")
        with governance.run_scope():
            pass
        with governance.run_scope() as newest, governance.activity("delegate"), governance.run_scope():
            pass
    assert json.loads(runs("show", "--json").stdout)["run"]["run_id"] == newest.run_id


def test_shadow_verdicts_are_found_and_an_agents_own_data_does_not_pass_for_one(runs, store_address):
    with governed(store_address) as governance:
        use(governance, "other", shadow={"verdict": "block"})
        assert json.loads(runs("list", "--shadow", "--json").stdout) == []
    serve_customers(store_address)
    assert [run["context"]["customer"] for run in json.loads(runs("list", "--shadow", "--json").stdout)] == [42]
    exported = CliRunner().invoke(app, ["audit", "export", "--shadow", "--store", store_address]).stdout
    assert [json.loads(line)["name"] for line in exported.splitlines()] == ["lookup"]


def test_a_cut_list_says_how_to_go_on(runs, store_address):
    serve_customers(store_address)
    first = runs("list", "--limit", "2", "--json")
    rest = runs("list", "--after", first.stderr.split()[-1], "--json")
    assert json.loads(first.stdout) + json.loads(rest.stdout) == json.loads(runs("list", "--json").stdout)
    assert [run["refusals"] for run in json.loads(first.stdout)] == [1, 0]


def test_an_agents_text_is_shown_as_text(runs, store_address):
    text = "[/bold]\x1b[2J\u202e:smile:"
    with governed(store_address, agent_name="[/red]") as governance, pytest.raises(ValueError), governance.run_scope():
        use(governance, "[/dim]", "x" * 200, text=text)
        with governance.activity("fails", {}):
            raise ValueError(text)
    listed = runs("list").stdout
    run_id = listed.splitlines()[1].split()[0]
    shown = runs("show", run_id).stdout
    assert "[/red]" in listed and "[/dim]" in shown and "[/bold]" in shown and ":smile:" in shown
    assert "\x1b" not in shown and "\u202e" not in shown
    assert "x" * 200 not in shown and "x" * 200 in runs("show", run_id, "--full").stdout


def test_listing_closes_abandoned_runs_first(runs, store_address, monkeypatch, jump):
    with monkeypatch.context() as long_ago, open_store(store_address) as store, store.write() as tx:
        long_ago.setattr(records, "now", lambda: 1)
        stored.add(tx, stored.Run("old", "w", "", "a", None, "old", 0, 0, "running", None, None, "", None, 1))
        records.append(tx, 0, records.Entry("old", "start a", "tool", "pay", "allow", None, {}))
    for minutes in (0, 6, 12):
        jump(minutes * 60)
        assert "abandoned" not in runs("list").stdout
    jump(18 * 60)
    assert "abandoned" in runs("list").stdout
    assert "outcome unknown" in runs("show", "old").stdout
