"""Reading a stream inside a scope, which is bound around each step and never across a `yield`."""

from collections.abc import AsyncGenerator, Callable, Generator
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


async def async_steps(source: Any, bind: Bind) -> AsyncGenerator[Any, None]:
    try:
        while True:
            with bind():
                item = await anext(source, _END)
            if item is _END:
                return
            yield item
    finally:
        with bind():
            await source.aclose()
