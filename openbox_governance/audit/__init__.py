"""Reading the record, proving that it is whole, and erasing from it."""

from .filters import AuditError, Filter, read_filter
from .search import search

__all__ = ["AuditError", "Filter", "read_filter", "search"]
