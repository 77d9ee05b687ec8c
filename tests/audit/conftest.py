import pytest

from openbox_governance.store import open_store
from tests.audit.trail import serve_customers


@pytest.fixture
def store(store_address):
    with open_store(store_address) as store:
        yield store


@pytest.fixture
def served(store, store_address):
    serve_customers(store_address)
    return store
