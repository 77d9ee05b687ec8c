"""Pages of a list that is already in memory."""

import re
from collections.abc import Sequence
from typing import TypeVar

from ..service import Refused

T = TypeVar("T")


def start_of(after: str | None) -> int:
    """`after` is the number of items on the pages before."""
    if not re.fullmatch("[0-9]{0,9}", after or ""):
        raise Refused(400, "bad_request", "This address names no page of the list. Start again from the first page.")
    return int(after or 0)


def page_of(items: Sequence[T], after: str | None, size: int) -> tuple[Sequence[T], str | None]:
    """The page's items, and the `after` of the next page if there is one."""
    end = (start := start_of(after)) + size
    return items[start:end], str(end) if end < len(items) else None
