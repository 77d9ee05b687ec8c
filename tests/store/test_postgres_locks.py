"""Changes that must take turns across replicas."""

import pytest

from openbox_governance.engine import LivePolicy, grants, keys
from openbox_governance.engine.policy_set import PolicySet
from openbox_governance.policy.people import Person
from openbox_governance.store import StoreError, policy_states, records
from openbox_governance.store import postgres as driver
from openbox_governance.store.keys import Key

pytestmark = pytest.mark.only_on("postgresql", "SQLite has one writer at a time")

CHANGES = {
    "giving a grant": lambda tx: grants.give(tx, "ask", None, None, None, Person("maria"), 60),
    "revoking a grant": lambda tx: grants.revoke(tx, "0123", "maria"),
    "recording a key": lambda tx: keys.record_key(tx, Key("0123", "billing", "agent", 0, None), "created", "maria"),
    "revoking a person": lambda tx: keys.revoke_person(tx, "omar@example.com", "maria"),
}


@pytest.fixture(autouse=True)
def impatient(store, monkeypatch):
    monkeypatch.setattr(driver, "BUSY_SECONDS", 0.1)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_grants_or_keys_waits_for_the_first_lane(store, change):
    with store.write() as held:
        records.lock_lane(held, 0)
        with pytest.raises(StoreError, match="lock timeout"), store.write() as tx:
            CHANGES[change](tx)


def test_only_one_writer_at_a_time_holds_the_policy_states(store):
    with store.write() as held:
        policy_states.lock(held)
        with pytest.raises(StoreError, match="lock timeout"), store.write() as tx:
            policy_states.lock(tx)


def test_a_replica_records_the_policy_that_it_loaded_under_that_lock(store):
    policies = PolicySet(store, LivePolicy({"rules": []}), {})
    with store.write() as held:
        policy_states.lock(held)
        with pytest.raises(StoreError, match="lock timeout"):
            policies.of("key billing")
