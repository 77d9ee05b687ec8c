import pytest

from tests.audit.trail import serve_customers


@pytest.fixture
def served(store, store_address):
    serve_customers(store_address)
    return store
