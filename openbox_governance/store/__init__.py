"""What is kept: the record, runs, the facts that rules read, approvals and paused runs."""

from .database import StoreError, Transaction
from .store import Store, open_store

__all__ = ["Store", "StoreError", "Transaction", "open_store"]
