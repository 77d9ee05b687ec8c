import random
import sqlite3
from contextlib import closing

import pytest

from openbox_governance.audit import AuditError, Erasure, Filter, erase, head, list_runs, run_tree, search, verify
from openbox_governance.store import StoreError, open_store, records, runs, sqlite
from openbox_governance.store.clock import now
from tests.audit.trail import append, bytes_of, governed, serve_customers, use

CUSTOMER = Filter(context={"customer": "42"})


def test_an_erased_customer_is_in_no_byte_of_the_files(tmp_path):
    address = str(tmp_path / "kept" / "s.db")
    serve_customers(address)
    with open_store(address) as store:
        saved, tags = head(store), store.context_tags({"customer": 42, "name": "Zelda-name"})
        assert b"Zelda-note" in bytes_of(address)
        count = erase(store, CUSTOMER, by="me").records
        store.scrub()
        left = bytes_of(address)
        assert b"Zelda" not in left and b"Yuri-prompt" in left
        assert not any(tag.encode() in left for tag in tags)
        found = verify(store, saved)
        assert found.ok and found.erased == count > 0


def test_no_copy_is_left_by_rows_that_moved_between_pages(tmp_path):
    chance, address = random.Random(1), str(tmp_path / "kept" / "s.db")
    with open_store(address) as store:
        for _ in range(1500):
            who = chance.randrange(12)
            tags = store.context_tags({"customer": who})
            append(store, 1, run_id=f"run {who}", tags=tags, text=f"<secret {who}>" * chance.randrange(1, 60))
            with store.write() as tx:
                runs.add_tags(tx, f"run {who}", tags)
        for who in range(12):
            assert f"<secret {who}>".encode() in bytes_of(address)
            erase(store, Filter(context={"customer": who}), by="me")
            store.scrub()
            assert bytes_of(address).count(f"<secret {who}>".encode()) == 0
        assert verify(store).erased == 1500


def test_a_reader_that_keeps_old_pages_alive_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    with open_store(tmp_path / "s.db") as store, closing(sqlite3.connect(store.where)) as reader:
        append(store, 3)
        reader.executescript("BEGIN; SELECT * FROM records")
        erase(store, Filter(until=now()), by="me")
        with pytest.raises(StoreError, match="old copies"):
            store.scrub()


def test_only_the_records_with_the_tag_are_erased(store, store_address):
    with governed(store_address) as governance, governance.run_scope():
        for customer in (42, 7):
            with governance.context(customer=customer):
                use(governance, "lookup", who=customer)
    assert erase(store, CUSTOMER, by="me") == Erasure(2, ())
    assert [record.kind for record in search(store, Filter(context={"customer": 7}))] == ["tool", "tool_result"]
    assert list(list_runs(store, CUSTOMER)) == []
    steps = run_tree(store, next(list_runs(store, Filter())).run_id).children
    assert [(step.erased, step.input) for step in steps if step.kind == "tool"] == [(True, None), (False, {"who": 7})]


def test_an_open_run_is_left_whole_and_named(store, store_address):
    with governed(store_address) as governance, governance.context(customer=42), governance.run_scope():
        use(governance, "lookup")
        assert erase(store, CUSTOMER, by="me") == Erasure(0, (next(list_runs(store, Filter())).run_id,))
    assert erase(store, CUSTOMER, by="me") == Erasure(4, ())


def test_a_dry_run_counts_and_changes_nothing(served):
    saved = head(served)
    counted = erase(served, CUSTOMER, by="me", dry_run=True)
    assert (head(served), verify(served).erased) == (saved, 0)
    assert erase(served, CUSTOMER, by="me") == counted


def test_pruning_keeps_newer_records_and_every_erasure_record(store):
    append(store, 1100)
    cut = now()
    append(store, 5)
    assert erase(store, Filter(until=cut), by="me").records == 1100
    assert erase(store, Filter(until=now()), by="me").records == 5
    assert [record.body["count"] for record in search(store, Filter()) if record.body] == [500, 500, 100, 5]
    assert verify(store).ok


def test_two_erasures_at_once_never_claim_the_same_record(store):
    append(store, 3)
    everything = Filter(until=now())
    assert erase(store, everything, by="a", progress=lambda *_: erase(store, everything, by="b")).records == 0
    assert [record.body["by"] for record in search(store, Filter(kinds=(records.ERASURE,)))] == ["b"]
    assert verify(store).ok


def test_an_empty_filter_erases_nothing(served):
    with pytest.raises(AuditError, match="Say what"):
        erase(served, Filter(), by="me")
