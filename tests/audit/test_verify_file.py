"""An export is checked with no store."""

import copy
import json
import random
from pathlib import Path

import pytest
from typer.testing import CliRunner

from openbox_governance.audit import AuditError, Filter, erase, export_rows, head
from openbox_governance.audit.export import as_csv, as_json_lines, checksum_of
from openbox_governance.audit.feed import read_page
from openbox_governance.audit.verify_file import verify_file
from openbox_governance.cli.app import app
from openbox_governance.store import open_store, records
from tests.audit.trail import append, serve_customers
from tests.store import format_1

FILE = Path("export.jsonl")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The rows and the head of a store in which one customer has been erased."""
    serve_customers(address := tmp_path_factory.mktemp("exported") / "store.db")
    with open_store(address) as store:
        append(store, 1, odd=["\ud800", 10**30, 1e16, 1.0, "é\u2028\x85"])
        erase(store, Filter(context={"customer": 7}), by="me")
        return list(export_rows(store, Filter())), head(store)


def check(rows, *head, **options):
    FILE.write_text("".join(as_json_lines(rows)))
    return verify_file(FILE, *head, **options)


def forged(row, **fields):
    row = row | fields
    return row | {"checksum": checksum_of(row)}


def test_an_export_verifies_and_a_lost_run_shows_against_the_head(served):
    rows, saved = list(export_rows(served, Filter())), head(served)
    found = check(rows, saved)
    assert (found.ok, found.records) == (True, len(rows))
    assert "missing" in check([row for row in rows if row["run_id"] != rows[-1]["run_id"]], saved).problem


def test_an_export_of_a_format_1_store_verifies_against_its_old_head():
    with open_store(format_1.make("old/store.db")) as store:
        found = check(export_rows(store, Filter()), format_1.HEAD)
    assert found.ok and found.erased


def test_every_removed_repeated_or_swapped_row_is_named(exported):
    rows, saved = exported
    for place in range(len(rows) - 1):
        before, row, following, rest = rows[:place], rows[place], rows[place + 1], rows[place + 2 :]
        assert f"record {row['id']} is missing" in check([*before, following, *rest]).problem
        assert f"record {row['id']} is repeated" in check([*before, row, following, row, *rest]).problem
        assert "out of order" in check([*before, following, row, *rest]).problem
    assert "missing" in check(rows[:5], saved).problem
    assert "--head" in check(rows[:5]).unchecked[0]
    assert "2 rows that are later" in check(rows, rows[-3]["hash"]).unchecked[0]


def test_a_change_to_any_field_is_found(exported):
    chance, rows = random.Random(1), exported[0]
    for name in [*rows[0], *rows[0]["proof"], "added"] * 4:
        changed, place = copy.deepcopy(rows), chance.randrange(1, len(rows))
        holder = changed[place]["proof"] if name in rows[0]["proof"] and chance.random() < 0.8 else changed[place]
        holder[name] = chance.choice(["other", 10**6, [1], {"a": 1}, True])
        found = check(changed)
        assert (found.ok, found.line) == (False, place + 1), name


def test_a_forger_who_computes_checksums_and_hashes_is_found_by_the_chain_or_the_head(exported):
    rows, saved = exported
    place, call = next((n, row) for n, row in enumerate(rows) if row["verdict"] == "require_approval")

    def with_call(row):
        return check([*rows[:place], row, *rows[place + 1 :]]).problem

    for name in ("input", "context", "agent", "identity", "at", "reason", "body"):
        assert f"`{name}`" in with_call(forged(call, **{name: "other"}))
    for name, claim in {"approver": "approver", "decided_at": "approver", "output": "outcome"}.items():
        assert f"the call's {claim} differs" in with_call(forged(call, **{name: "other"}))
    assert "own rows are not in the file" in check(rows[: place + 1]).unchecked[1]
    assert "its hash" in with_call(forged(call, verdict="allow"))
    erased = next(row for row in rows if row["erased_by"])
    blank = {name: call[name] for name in ("id", "at", "run_id", "kind", "hash")}
    blank["proof"] = call["proof"] | {"salt": None, "body": None}
    for erased_by in (erased["erased_by"], 999):
        assert "was blanked" in with_call(forged(erased, **blank, erased_by=erased_by))

    def rehashed(row):
        proof = row["proof"] | {"event_key": "other"}
        where = (row["id"], proof["at"], row["run_id"] or "", "other", row["kind"])
        return forged(row, proof=proof, hash=records.chain_hash(proof["previous"], *where, proof["digest"]))

    assert "does not follow" in with_call(rehashed(call))
    assert "rewritten" in check([*rows[:-1], rehashed(rows[-1])], saved).problem


def test_a_blanked_erasure_and_a_salt_of_another_length_are_found_in_the_row_itself(exported):
    *rows, erasure = exported[0]
    proof, blank = erasure["proof"], next(row for row in rows if row["erased_by"])
    place = {name: erasure[name] for name in ("id", "at", "run_id", "kind", "hash")}
    blanked = forged(blank, **place, proof=proof | {"salt": None, "body": None})
    digest = records.content_digest("", None, None, None, proof["body"])
    link = records.chain_hash(proof["previous"], erasure["id"], proof["at"], "", proof["event_key"], "erasure", digest)
    unsalted = forged(erasure, hash=link, proof=proof | {"salt": "", "digest": digest})
    for row in (blanked, unsalted):
        assert "does not match its hash" in str(check([row], filtered=True).problem)


def test_a_head_does_not_vouch_for_rows_that_were_blanked_by_an_erasure_after_it(exported):
    """Whoever can blank a row can also add such an erasure."""
    rows, saved = exported
    blanks = sum(row["erased_by"] is not None for row in rows)
    assert rows[-1]["kind"] == "erasure" and "blank" not in " ".join(check(rows, saved).unchecked)
    assert f"{blanks} blank rows" in " ".join(check(rows, rows[-2]["hash"]).unchecked)


def test_a_filtered_export_is_checked_row_by_row_and_says_so(exported):
    calls = [row for row in exported[0] if row["kind"] == "tool"]
    assert "--filtered" in check(calls).problem
    found = check(calls, filtered=True)
    assert found.ok and "removed" in found.unchecked[0] and "1 blank rows" in found.unchecked[2]
    assert not check(calls[::-1], filtered=True).ok
    with pytest.raises(AuditError, match="has gaps"):
        check(calls, exported[1], filtered=True)


def test_a_piece_of_the_feed_verifies_from_its_cursor(served):
    old, cursor = head(served), str(read_page(served).cursor)
    append(served, 3)
    rows = [row | {"cursor": str(after)} for row, after in read_page(served, cursor).rows]
    assert check(rows, head(served), after=cursor).ok and check(rows, old, after=cursor).ok
    assert "missing" in check(rows[1:], after=cursor).problem
    assert "before the cursor" in check(rows, after=rows[0]["cursor"]).problem


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_was_saved_again_still_verifies(exported, encoding):
    lines = [json.dumps(row, sort_keys=True, separators=(",", ":")) for row in exported[0]]
    FILE.write_bytes("\r\n\r\n".join(lines).encode(encoding))
    assert verify_file(FILE, exported[1]).ok


def test_a_file_that_cannot_be_checked_says_why(exported):
    rows = exported[0]
    old = {name: value for name, value in rows[0].items() if name not in ("proof", "checksum")}
    for content, why in ("".join(as_csv(rows)), "not CSV"), (json.dumps(old), "earlier version"), ("\n", "no rows"):
        FILE.write_text(content)
        with pytest.raises(AuditError, match=why):
            verify_file(FILE)
    FILE.write_bytes(b"\x1f\x8b\x08\x08")
    for path, why in (FILE, "not Unicode"), (Path("none"), "No such file"):
        with pytest.raises(AuditError, match=why):
            verify_file(path)
    first, second = as_json_lines(rows[:2])
    for spoiled in (second[:-9], f'{{"verdict": "block", {second[1:]}'):
        FILE.write_text(first + spoiled)
        assert verify_file(FILE).line == 2


def test_the_command_needs_no_store_and_exits_1_on_a_fault(exported):
    def verify(*words):
        result = CliRunner().invoke(app, ["audit", "verify", *words], catch_exceptions=False)
        return result.exit_code, result.output

    check(exported[0])
    status, said = verify("--file", str(FILE))
    assert status == 0 and "unbroken" in said and "Not checked:\n- A cut tail" in said
    check(exported[0][1:])
    status, said = verify("--file", str(FILE))
    assert status == 1 and "Line 1: record 1 is missing" in said
    assert json.loads(verify("--file", str(FILE), "--filtered", "--json")[1])["ok"]
    assert verify("--filtered")[0] == 2 and list(Path().iterdir()) == [FILE]
