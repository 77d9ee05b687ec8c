"""The list of checks, and what each is given."""

import asyncio
import contextlib
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from ...governance import Governance
from ..fake_core import FakeCore
from .scenario import Harness, Pause, Scenario

E = TypeVar("E", bound=BaseException)
Check = Callable[["Trial"], Awaitable[None]]

_TIME_LIMIT = 60
_checks: dict[str, Check] = {}

CHECKS: dict[str, str] = {}
"""Each check's name, and the promise that it proves."""


class Trial:
    """One check's fake server and folder, and the `Governance` objects that it builds."""

    def __init__(self, harness: Harness, core: FakeCore, folder: Path, cleanup: contextlib.AsyncExitStack) -> None:
        self.harness, self.core, self.folder, self._cleanup = harness, core, folder, cleanup

    def governance(self, **options: Any) -> Governance:
        """On the fake server, unless `policy` is given."""
        source = {} if "policy" in options else self.core.options
        governance = Governance(**{**source, "store": self.folder / "store.db", **options})
        self._cleanup.push_async_callback(governance.aclose)
        return governance

    async def run(self, scenario: Scenario, **options: Any) -> str | Pause:
        return await self.harness.run(self.governance(**options), scenario)

    def endings(self) -> list[str]:
        return [e["status"] for e in self.core.events if e["event_type"] in ("WorkflowCompleted", "WorkflowFailed")]

    def completion(self, name: str) -> dict[str, Any]:
        """The last completion of the tool, or of "llm_call"."""
        done = [e for e in self.core.find(event="ActivityCompleted") if e["activity_type"] == name]
        expect(bool(done), f"no completion of {name} was sent")
        return done[-1]


def proves(promise: str) -> Callable[[Check], Check]:
    def register(function: Check) -> Check:
        _checks[function.__name__], CHECKS[function.__name__] = function, promise
        return function

    return register


async def check(harness: Harness, name: str) -> None:
    """Raise `AssertionError` unless the adapter keeps this promise, and has closed every row afterwards."""
    with FakeCore() as core, tempfile.TemporaryDirectory() as folder:
        async with contextlib.AsyncExitStack() as cleanup, asyncio.timeout(_TIME_LIMIT):
            await _checks[name](Trial(harness, core, Path(folder), cleanup))
            # Before closing, which would end whatever the adapter had left open.
            core.assert_closed()


def expect(holds: bool, otherwise: str) -> None:
    """Not `assert`, which `python -O` removes."""
    if not holds:
        raise AssertionError(otherwise)


def expect_equal(found: Any, wanted: Any, what: str) -> None:
    expect(found == wanted, f"{what}: expected {wanted!r}, found {found!r}")


@contextlib.contextmanager
def raises(kind: type[E]) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{kind.__name__} was not raised")


async def until(condition: Callable[[], object]) -> None:
    while not condition():
        await asyncio.sleep(0.005)
