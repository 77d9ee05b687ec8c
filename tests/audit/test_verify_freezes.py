"""`audit verify` compares the freezes in force with the record."""

import pytest

from openbox_governance.audit import Filter, erase, verify
from openbox_governance.engine import freezing
from tests.audit.trail import change
from tests.authoring.recording import command


@pytest.fixture
def frozen(store):
    lifted, _ = freezing.add(store, "sales", None, {}, "Over.", "li")
    freezing.lift(store, lifted.id, "li")
    freeze, _ = freezing.add(store, "support", "pay", {"customer": 42}, "It pays twice.", "maria")
    assert verify(store).ok
    return freeze, lifted


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("DELETE FROM freezes", "no record lifts it"),
        ("UPDATE freezes SET agent = 'nobody'", "differs from its record"),
        ("UPDATE freezes SET tool = NULL", "differs from its record"),
        ("UPDATE freezes SET context = '{\"customer\": 43}'", "differs from its record"),
        ("UPDATE freezes SET context = '[]'", "differs from its record"),
        ("UPDATE freezes SET context = 'not JSON'", "cannot be read"),
        ("UPDATE freezes SET added_by = 'omar'", "differs from its record"),
        ("INSERT INTO freezes VALUES ('invented', NULL, NULL, '{}', 'Stop.', 'li', 1)", "no record adds it"),
        ("INSERT INTO freezes VALUES ('LIFTED', 'sales', NULL, '{}', 'Over.', 'li', 1)", "a record lifts it"),
    ],
)
def test_a_freeze_that_was_changed_behind_the_record_is_named(frozen, store, store_address, sql, problem):
    change(store_address, sql.replace("LIFTED", frozen[1].id))
    found = verify(store)
    assert not found.ok and problem in found.problem
    said = command("audit", "verify", "--store", store_address)
    assert said.status == 1 and said.out.startswith("The chain is whole, but the freezes")


def test_an_erased_record_still_shows_that_its_freeze_must_be_there(frozen, store, store_address):
    assert erase(store, Filter(context={"customer": 42}), by="li").records == 1
    assert verify(store).ok
    change(store_address, "DELETE FROM freezes")
    assert frozen[0].id in verify(store).problem
