"""What a record says."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..protocol.recorded import RecordedEvent
from ..store import Store, Transaction, records, runs
from ..store.clock import as_text
from ..store.records import Record
from ..store.run_records import Heading

STARTS = ("tool", "model", "operation")
RESULTS = ("tool_result", "reply", "operation_result")
_CAVEATS = {
    "mask_unconfirmed": "A mask was sent to a client that is not known to apply it. The real value may have gone on.",
    "usage_unknown": "The model did not report all its tokens, so the run's totals may be too low.",
    "unchecked": "It went ahead unchecked, during an outage.",
    "late": "Its gate got no verdict in time, so it was recorded afterwards.",
    "local": "The agent decided this locally, under policy {}.",
    "disputed": "The server would not have given this verdict.",
    "unfounded": "This server cannot have left that decision to the agent.",
    "after_end": "It reached the server after its run had been closed.",
    "given_back": "The call did not run, so what it had added to limits was given back.",
    "asked_user": "The coding agent was told to ask its user. No hook hears the answer, so only a result shows a yes.",
    "waits_for": "It repeats an earlier call, and took over that call's request.",
}


@dataclass(frozen=True, slots=True)
class ApprovalChange:
    """One change in the state of a request for approval, such as its being approved, used or expired.

    `args` holds an approver's edit, and `voids` names those whose yes that made void. With `had_the_votes`, nobody
    voted just then: a change of policy made the earlier votes enough.
    """

    state: str | None
    by: str | None
    reason: str | None
    at: str
    args: Any = None
    voids: tuple[str, ...] = ()
    had_the_votes: bool = False


def request_in(body: Mapping[str, Any]) -> str | None:
    """The request for approval that a record opened, used or waited for."""
    return body.get("approval_id") or body.get("waits_for")


def answers_to(tx: Transaction, record: Record) -> tuple[ApprovalChange, ...]:
    if not (approval_id := record.body.get("approval_id")):
        return ()
    return tuple(map(change_in, records.of_approval(tx, record.run_id, approval_id)))


def change_in(record: Record) -> ApprovalChange:
    body = record.body
    edit = (body.get("args"), tuple(body.get("voids", ())), bool(body.get("had_the_votes")))
    return ApprovalChange(record.verdict, body.get("by"), body.get("reason"), as_text(record.at), *edit)


def result_key(start: Record | Heading) -> str:
    return f"{'operation_result' if start.kind == 'operation' else 'end'} {start.event_key.partition(' ')[2]}"


def event_of(record: Record) -> RecordedEvent:
    return RecordedEvent(record.kind, record.body.get("event"))


def identities_in(store: Store) -> Callable[[Record], str | None]:
    """Gives a record's identity. An older record, and one that no agent sent, has that of its run."""

    @functools.lru_cache(maxsize=1024)
    def of_run(run_id: str) -> str | None:
        with store.read() as tx:
            run = runs.find(tx, run_id)
        return run.identity if run else None

    return lambda record: record.body.get("identity") or of_run(record.run_id)


def caveats_of(record: Record) -> tuple[str, ...]:
    """What a reader should know beside the verdict, such as where the record may not show what really happened."""
    body = record.body
    caveats = tuple(caveat.format(str(body[name])[:12]) for name, caveat in _CAVEATS.items() if body.get(name))
    if (count := event_of(record).repeats) is None:
        return caveats
    return (f"It stands for {count:,} repeat{'s' * (count != 1)} of earlier work, whose verdict was reused.", *caveats)


def outcome_of(result: Record) -> str:
    return "erased" if result.erased_by is not None else event_of(result).outcome
