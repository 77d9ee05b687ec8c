"""How a command opens the store to show what it holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..store import Store


@contextmanager
def current_store(address: str) -> Iterator["Store"]:
    """An existing store, in which no run whose process has died still looks open or asks for approval."""
    from ..engine.runs import close_abandoned
    from ..store import open_store

    with open_store(address, create=False) as store:
        close_abandoned(store)
        yield store
