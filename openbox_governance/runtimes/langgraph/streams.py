"""Reading a synchronous stream inside a scope, as `kit.bound_steps` reads an asynchronous one."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

Bind = Callable[[], AbstractContextManager[object]]
_END = object()


def steps(source: Any, bind: Bind) -> Generator[Any, None, None]:
    try:
        while True:
            with bind():
                item = next(source, _END)
            if item is _END:
                return
            yield item
    finally:
        with bind():
            source.close()
