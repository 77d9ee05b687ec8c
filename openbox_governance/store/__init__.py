"""What is kept: the record, runs and approvals."""

from .database import Database, StoreError
from .opening import open_store

__all__ = ["Database", "StoreError", "open_store"]
