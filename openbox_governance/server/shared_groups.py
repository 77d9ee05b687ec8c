"""Group commit on PostgreSQL, where a group is judged in a thread and other replicas want the same lanes."""

import functools
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..deadlines import WouldWait, shared
from ..store import StoreError, runs
from ..store.database import BadData
from .group_commit import GroupCommit
from .workers import Caller, Job, Workers

Item = TypeVar("Item")
Result = TypeVar("Result")

# The lanes are dealt into this many sets, each with its own groups. So a group leaves most lanes to other replicas.
SETS = 4
# A group that takes longer is given up, which leaves its events time to go alone.
GROUP_SECONDS = 2.0
# After the store has failed a group, as when a lane or an account was held too long, its set's events go alone for
# this long. So do an agent's, after one of them turned out to be costly.
ALONE_SECONDS = 1.0

_GROUPS = Caller("groups", own=SETS + 1)


@dataclass(frozen=True, slots=True)
class _Member(Generic[Item]):
    item: Item
    caller: Caller
    deadline: float


class SharedGroups(Generic[Item, Result]):
    """`judge` commits its items together or not at all, and an item that is judged again counts once."""

    def __init__(self, workers: Workers, judge: Callable[[list[Item]], list[Result]]) -> None:
        self._workers, self._judge = workers, judge
        self._sets: list[GroupCommit[_Member[Item], Result]] = [
            GroupCommit(functools.partial(self._answer_all, number)) for number in range(SETS)
        ]
        self._alone_until: dict[int | Caller, float] = {}

    def ask(self, item: Item, run_id: object, caller: Caller, deadline: float, size: int) -> Awaitable[Result]:
        """Raises `WouldWait` if the item must be judged alone, in its caller's own threads."""
        if self._goes_alone(caller):
            raise WouldWait
        # A sub-agent is in its parent's lane, so its group may lock a lane of another set too.
        number = runs.lane_of(run_id, SETS) if isinstance(run_id, str) and run_id.isprintable() else 0
        return self._sets[number].ask(_Member(item, caller, deadline), size)

    def _goes_alone(self, set_or_caller: int | Caller) -> bool:
        return bool(self._alone_until) and time.monotonic() < self._alone_until.get(set_or_caller, 0)

    async def _answer_all(self, number: int, group: list[_Member[Item]]) -> Sequence[Result | Exception]:
        callers = list(dict.fromkeys(member.caller for member in group))
        if self._goes_alone(number) or all(map(self._goes_alone, callers)):
            return [WouldWait() for _ in group]
        deadline = min(time.monotonic() + GROUP_SECONDS, *(member.deadline for member in group))
        job = Job(_GROUPS, functools.partial(shared, deadline, self._judge, [each.item for each in group]), deadline)
        try:
            return await self._workers.do(job)
        except Exception as fault:
            is_the_stores = isinstance(fault, StoreError) and not isinstance(fault, BadData)
            if is_the_stores or (isinstance(fault, WouldWait) and len(callers) == 1):
                self._alone_until[number if is_the_stores else callers[0]] = time.monotonic() + ALONE_SECONDS
            if is_the_stores or len(callers) == 1:
                return [WouldWait() for _ in group]
        finally:
            for caller in callers:
                self._workers.note_cost(caller, job.processor_seconds)
        # Someone's event is bad or costly, and none was kept. Halving finds whose, and the others still share commits.
        first = set(callers[: len(callers) // 2])
        halves = {
            side: iter(await self._answer_all(number, [each for each in group if (each.caller in first) is side]))
            for side in (True, False)
        }
        return [next(halves[member.caller in first]) for member in group]
