import tracemalloc

import pytest

from openbox_governance.audit import AuditError, Filter, erase, head, list_runs, search, verify
from openbox_governance.store import open_store, records, sqlite
from openbox_governance.store.clock import now
from tests.audit.trail import append, change

BLANK = "name = NULL, verdict = NULL, rule_id = NULL, body = NULL, salt = NULL"


@pytest.fixture
def chain(store):
    append(store, 10)
    assert verify(store).ok
    return store


def fault(store, saved=None):
    found = verify(store, saved)
    assert not found.ok
    return found.record_id, found.problem


def test_a_real_record_verifies_against_its_own_head(served):
    found = verify(served, head(served))
    assert (found.ok, found.records, found.head) == (True, len(list(search(served, Filter()))), head(served))


@pytest.mark.parametrize(
    "edit",
    [
        *(f"{name} = {name} || ' '" for name in ("run_id", "event_key", "kind", "name", "verdict", "rule_id", "body")),
        *(f"{name} = 'x' || substr({name}, 2)" for name in ("salt", "digest", "hash")),
        *(f"{name} = NULL" for name in ("name", "verdict", "rule_id", "body", "salt")),
        *("at = at + 1", "id = 99", "erased_by = 9", BLANK, f"{BLANK}, erased_by = 9", f"{BLANK}, erased_by = 2"),
        "salt = salt || '1:t', name = verdict, verdict = rule_id, rule_id = NULL",
    ],
)
def test_an_edit_to_any_column_names_the_record(chain, store_address, edit):
    change(store_address, f"UPDATE records SET {edit} WHERE id = 5")
    assert fault(chain)[0] == 5


def test_bytes_that_are_not_text_name_the_record(tmp_path):
    with open_store(tmp_path / "s.db") as store:
        append(store, 10)
        change(store.where, "UPDATE records SET body = CAST(x'ff' AS TEXT) WHERE id = 5")
        assert fault(store) == (5, "Record 5 cannot be read.")


@pytest.mark.parametrize("gone", [1, 5])
def test_a_deleted_record_is_named(chain, store_address, gone):
    change(store_address, "DELETE FROM records WHERE id = ?", gone)
    assert fault(chain) == (gone, f"Record {gone} is missing.")


def test_swapped_records_are_caught(chain, store_address):
    for old, new in ((4, 99), (5, 4), (99, 5)):
        change(store_address, "UPDATE records SET id = ? WHERE id = ?", new, old)
    assert fault(chain)[0] == 4


@pytest.mark.parametrize("outside", [-3, 0, 2**62 + 1])
def test_a_record_outside_the_chain_is_caught(chain, store_address, outside):
    change(store_address, "UPDATE records SET id = ? WHERE id = 10", outside)
    assert fault(chain)[0] == outside


@pytest.mark.parametrize("sql", ["UPDATE policies SET text = text || ' '", "DELETE FROM policies"])
def test_a_changed_policy_text_is_caught(served, store_address, sql):
    change(store_address, sql)
    record_id, problem = fault(served)
    assert record_id % records.LANE_SIZE == 1 and "policy" in problem


def test_an_argument_called_policy_does_not_hide_the_real_one(served):
    known = next(search(served, Filter())).body["policy"]
    append(served, 1, event={"policy": known}, policy="f" * 64)
    assert "removed" in fault(served)[1]


def test_a_lost_tail_fails_against_a_head_saved_earlier(chain, store_address):
    saved = head(chain)
    change(store_address, "DELETE FROM records WHERE id > 7")
    assert verify(chain).ok
    assert fault(chain, saved)[0] == 8
    assert "saved hash" in fault(chain, saved.partition(":")[2])[1]
    append(chain, 5)
    assert "rewritten" in fault(chain, saved)[1]


def test_a_saved_head_holds_as_the_record_grows_and_is_erased(store):
    empty = head(store)
    append(store, 3)
    saved = head(store)
    append(store, 3)
    erase(store, Filter(until=now()), by="me")
    assert all(verify(store, token).ok for token in (empty, saved, saved.partition(":")[2], f" {saved.upper()}\n"))


@pytest.mark.parametrize("token", ["", "abc", "1:", f"1:{'a' * 64},"])
def test_a_mistyped_head_is_misuse_and_never_a_pass(chain, token):
    with pytest.raises(AuditError, match="not a head"):
        verify(chain, token)


def test_one_head_covers_every_lane(store, store_address, monkeypatch):
    monkeypatch.setattr(sqlite.Connection, "lanes", 3)
    for lane in (2, 0, 2):
        append(store, 2, lane)
    assert [record.id // records.LANE_SIZE for record in search(store, Filter())] == [2, 2, 0, 0, 2, 2]
    assert erase(store, Filter(until=now()), by="me").records == 6
    saved = head(store)
    append(store, 1, 2)
    assert verify(store, saved).records == 9
    change(store_address, "DELETE FROM records WHERE id > ?", records.LANE_SIZE)
    assert fault(store, saved)[0] == 2 * records.LANE_SIZE + 1


def test_an_erasure_covers_exactly_its_own_records(chain, store_address):
    with chain.read() as tx:
        body, salt = tx.execute("SELECT body, salt FROM records WHERE id = 2").fetchone()
    erase(chain, Filter(until=now()), by="me")
    append(chain, 2)
    erase(chain, Filter(until=now()), by="me")
    append(chain, 1)
    assert verify(chain).erased == 12
    change(store_address, f"UPDATE records SET {BLANK}, erased_by = 14 WHERE id = 15")
    assert fault(chain)[0] == 15
    change(store_address, "UPDATE records SET erased_by = 14 WHERE id = 3")
    assert fault(chain)[0] == 3
    change(store_address, "UPDATE records SET erased_by = 11 WHERE id = 3")
    back = "name = 't', verdict = 'allow', rule_id = 'r', body = ?, salt = ?, erased_by = NULL"
    change(store_address, f"UPDATE records SET {back} WHERE id = 2", body, salt)
    assert fault(chain) == (2, "Record 2 was erased by record 11, and has been put back.")


@pytest.mark.parametrize("edit", ["body = replace(body, 'me', 'you')", f"{BLANK}, erased_by = 12"])
def test_an_erasure_record_cannot_be_changed_or_erased(chain, store_address, edit):
    erase(chain, Filter(until=now()), by="me")
    change(store_address, f"UPDATE records SET {edit} WHERE id = 11")
    assert not verify(chain).ok


@pytest.mark.only_on("sqlite", "it is slow, and is not about the store")
def test_memory_does_not_grow_with_the_record(store):
    peaks = []
    for count in (1500, 9000):
        append(store, count)
        tracemalloc.start()
        assert verify(store).ok
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_changed_record_is_named_with_its_run(served, store_address):
    change(store_address, "UPDATE records SET verdict = 'allow' WHERE verdict = 'block'")
    (wiping,) = list_runs(served, Filter(tools=("wipe",)))
    assert verify(served).run_id == wiping.run_id
