"""The list of checks, and what each is given."""

import asyncio
import contextlib
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ...approvals import Approvals
from ...audit import Filter, export_rows
from ...governance import Governance
from ..fake_core import FakeCore
from .scenario import Harness, Pause, Scenario

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)
Check = Callable[["Trial"], Awaitable[None]]

_TIME_LIMIT = 60
_checks: dict[str, Check] = {}

CHECKS: dict[str, str] = {}
"""Each check's name, and the promise that it proves."""

CHAT_CHECKS: dict[str, str] = {}
"""The same for the checks of several turns, which need a harness with a `chat` method."""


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

    def approvals(self, policy: Mapping[str, Any]) -> Approvals:
        """Where a person decides the requests that this policy makes."""
        return self.governance(policy=policy).approvals

    def record(self, policy: Mapping[str, Any]) -> list[dict[str, Any]]:
        """All that the engine of this policy has recorded, as `audit export` gives it."""
        return list(export_rows(self.approvals(policy)._store, Filter()))

    def start(self, work: Awaitable[T]) -> asyncio.Future[T]:
        """Run the work in the background, until the check ends at the latest."""
        running = asyncio.ensure_future(work)
        self._cleanup.callback(running.cancel)
        return running

    async def run(self, scenario: Scenario, **options: Any) -> str | Pause:
        return await self.harness.run(self.governance(**options), scenario)

    def endings(self) -> list[str]:
        return [e["status"] for e in self.core.events if e["event_type"] in ("WorkflowCompleted", "WorkflowFailed")]

    def completion(self, name: str) -> dict[str, Any]:
        """The last completion of the tool, or of "llm_call"."""
        done = [e for e in self.core.find(event="ActivityCompleted") if e["activity_type"] == name]
        expect(bool(done), f"no completion of {name} was sent")
        return done[-1]


def proves(promise: str, listed_in: dict[str, str] = CHECKS) -> Callable[[Check], Check]:
    def register(function: Check) -> Check:
        _checks[function.__name__], listed_in[function.__name__] = function, promise
        return function

    return register


def proves_of_chats(promise: str) -> Callable[[Check], Check]:
    return proves(promise, CHAT_CHECKS)


async def check(harness: Harness, name: str) -> None:
    """Raise `AssertionError` unless the adapter keeps this promise, and has closed every row afterwards."""
    await check_in(Trial, harness, name)


async def check_in(trial: Callable[..., Trial], harness: Harness, name: str) -> None:
    """As `check`, with a subclass of `Trial` that can put the policy behind a server."""
    with FakeCore() as core, tempfile.TemporaryDirectory() as folder:
        async with contextlib.AsyncExitStack() as cleanup, asyncio.timeout(_TIME_LIMIT):
            await _checks[name](trial(harness, core, Path(folder), cleanup))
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
