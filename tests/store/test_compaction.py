"""A record is stored without what its run holds, and reads, exports and verifies as if it were whole."""

import json
import random

import pytest

from openbox_governance.audit import Filter, erase, run_tree, verify
from openbox_governance.audit.export import export_rows
from openbox_governance.store.compaction import RunNames, compact, whole
from openbox_governance.store.record_json import encode_body
from tests.audit.trail import change, governed, use
from tests.authoring.recording import command


@pytest.fixture
def rows(store, store_address):
    with governed(store_address, agent_name="Zoë") as governance, governance.run_scope():
        with governance.context(customer=42):
            use(governance, "first")
        use(governance, "second")
    return list(export_rows(store, Filter()))


def test_the_names_of_a_run_are_stored_once_and_are_in_every_exported_row(rows, store):
    with store.read() as tx:
        first, *later = (body for (body,) in tx.execute("SELECT body FROM records ORDER BY id").fetchall())
    start = json.loads(first)["event"]
    for name in ("workflow_id", "run_id", "workflow_type", "source"):
        assert not any(start[name] in body for body in later)
        assert {row["body"]["event"][name] for row in rows} == {start[name]}
    for row in rows:
        assert (row["agent"], row["identity"], row["body"]["identity"]) == ("Zoë",) * 3
        assert (
            json.loads(row["proof"]["body"]).keys() - {"tags"} == row["body"].keys() == {"event", "policy", "identity"}
        )
    assert [row["body"]["event"].get("activity_type") for row in rows[1:5]] == ["first"] * 2 + ["second"] * 2


def test_what_is_left_of_a_run_after_an_erasure_is_whole(rows, store, store_address):
    assert erase(store, Filter(until=rows[1]["proof"]["at"]), by="me").records == 1
    assert erase(store, Filter(context={"customer": 42}), by="me").records == 2
    assert [row for row in export_rows(store, Filter()) if row["run_id"]][3:] == rows[3:] and verify(store).ok
    command("audit", "export", "--store", store_address, "--tool", "second", "--output", "some.jsonl")
    assert command("audit", "verify", "--file", "some.jsonl", "--filtered").status == 0


def test_a_change_to_the_runs_row_shows_even_once_its_first_record_is_erased(rows, store, store_address):
    erase(store, Filter(until=rows[1]["proof"]["at"]), by="me")
    change(store_address, "UPDATE runs SET identity = 'treasury'")
    assert verify(store).record_id == rows[1]["id"]
    assert all(step.damaged for step in run_tree(store, rows[0]["run_id"]).children if not step.erased)
    command("audit", "export", "--store", store_address, "--output", "all.jsonl")
    assert command("audit", "verify", "--file", "all.jsonl").status == 1


def test_any_body_comes_back_as_it_was():
    chance = random.Random(20)
    texts = ["a", "a b", "", "é", '"', "\\", "a\nb", "\ud800", "workflow-telemetry"]
    fields = ["source", "workflow_id", "run_id", "workflow_type", "activity_id", "activity_type", "omits"]
    for _ in range(3000):
        values = [*chance.sample(texts, 2), None, 1, {"a": "a"}]
        event = {name: chance.choice(values) for name in chance.sample(fields, chance.randrange(8))}
        body = {"event": event, "policy": "p", "identity": chance.choice(values)}
        run_id, activity_id, name, *names = (chance.choice(values[:2]) for _ in range(6))
        held = (run_id, f"start {activity_id}", chance.choice([name, None]), RunNames(*names))
        assert json.loads(whole(encode_body(compact(body, *held)), *held)) == body


def test_the_text_that_a_digest_covers_never_changes():
    assert whole('{"omits":127,"event":{"a":1}}', "r", "operation c s", "t", RunNames("w", "é", "i")) == (
        '{"identity":"i","event":{"source":"workflow-telemetry","workflow_id":"w","run_id":"r",'
        '"workflow_type":"\\u00e9","activity_id":"c","activity_type":"t","a":1}}'
    )
