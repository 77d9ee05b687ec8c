"""Reading the record, proving that it is whole, and erasing from it."""

from .erase import Erasure, erase
from .export import as_csv, as_json_lines, export_rows
from .filters import AuditError, Filter, read_filter, read_period
from .listing import list_runs, newest_run
from .search import search
from .summary import RunSummary
from .tree import Judgement, RunTree, Step, run_tree
from .verify import Verification, head, verify

__all__ = [
    "AuditError",
    "Erasure",
    "Filter",
    "Judgement",
    "RunSummary",
    "RunTree",
    "Step",
    "Verification",
    "as_csv",
    "as_json_lines",
    "erase",
    "export_rows",
    "head",
    "list_runs",
    "newest_run",
    "read_filter",
    "read_period",
    "run_tree",
    "search",
    "verify",
]
