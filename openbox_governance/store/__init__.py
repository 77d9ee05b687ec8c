"""What is kept: the record, runs, the facts that rules read, approvals and paused runs."""

from .database import StoreError, Transaction
from .store import Store, migrate_store, open_as_it_is, open_store

__all__ = ["Store", "StoreError", "Transaction", "migrate_store", "open_as_it_is", "open_store"]
