"""What a pause saves, and the place where it is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Protocol

from openbox_core.errors import OpenBoxError

from ..protocol.additions import Wants
from ..protocol.factories import RunIdentity
from ..protocol.values import JsonObject
from .pending_call import PendingCall

# Of the saved form. Version 1 did not state its version, and is otherwise the same.
VERSION = 2


class CannotResume(OpenBoxError):
    """The run is not paused, or someone else is resuming it."""


class OutcomeUnknown(CannotResume):
    """The process that resumed the run died, and its approved call may or may not have taken effect."""


def taken_over(run_id: str) -> CannotResume:
    return CannotResume(f"Run {run_id} was cancelled or taken over while it was being resumed.")


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A paused run. It holds real values. `runtime` is what the runtime saved of itself."""

    identity: RunIdentity
    context: JsonObject
    prompt: str | None
    masks: list[object]
    wants: Wants
    unchecked: bool
    continuations: int
    calls: dict[str, PendingCall]
    runtime: JsonObject
    placeholders: JsonObject

    def saved(self) -> JsonObject:
        return {
            "version": VERSION,
            "origin": asdict(self.identity),
            "context": self.context,
            "prompt": self.prompt,
            "masks": self.masks,
            "wanted": self.wants.to_wire(),
            "unchecked": self.unchecked,
            "continuations": self.continuations,
            "held": {key: call.saved() for key, call in self.calls.items()},
            "runtime": self.runtime,
        } | ({"placeholders": self.placeholders} if self.placeholders else {})

    @classmethod
    def restored(cls, run_id: str, saved: JsonObject) -> "Checkpoint":
        if (version := saved.get("version", 1)) not in range(1, VERSION + 1):
            raise CannotResume(
                f"Run {run_id} was saved in version {version}, and this release reads up to {VERSION}. "
                "Upgrade openbox-governance, or resume it with the release that paused it."
            )
        return cls(
            RunIdentity(**saved["origin"]),
            saved["context"],
            saved["prompt"],
            saved["masks"],
            Wants.from_wire(saved["wanted"]),
            saved["unchecked"],
            saved["continuations"],
            {key: PendingCall.restored(call) for key, call in saved["held"].items()},
            saved["runtime"],
            saved.get("placeholders", {}),
        )


class CheckpointStore(Protocol):
    """A resumer claims a run, and then either releases it untouched or commits to acting on it.

    The coroutines raise if the store does not answer in time. `release` and `drop` never wait or raise.
    A `token` names one stay of the run in a process: from its start or its claim, to its pause or its end.
    """

    # Whether the engine checks the token on each event of a resumed run, and commits as it judges a call's start.
    checks_events: bool

    async def check(self) -> None:
        """Raise if it is certain that no run could be saved."""

    async def put(
        self, identity: RunIdentity, token: str, state: JsonObject, marks: Mapping[str, Sequence[str]]
    ) -> None:
        """`marks` has, for each approval that the run waits for, the names under which `holding` finds it."""

    async def claim(self, run_id: str, token: str) -> tuple[JsonObject, bool]:
        """The run's state, and whether an earlier holder died after `commit`. Only one caller gets it."""

    def release(self, run_id: str, token: str) -> None:
        """Undo a claim under which nothing has run."""

    async def commit(self, run_id: str, token: str) -> None:
        """Note, for good, that this state is being acted on."""

    async def is_lost(self, run_id: str, token: str) -> bool:
        """Whether the claim is known to have passed to another process. It never raises."""

    def drop(self, run_id: str, token: str) -> None: ...

    async def holding(self, marks: Sequence[str]) -> list[tuple[str, str, str]]:
        """The workflow, run and approval ids of the waiting calls that have one of these marks."""

    def close(self) -> None: ...

    def after_fork(self) -> None: ...
