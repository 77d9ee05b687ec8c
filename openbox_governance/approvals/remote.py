"""`governance.approvals` when a policy server keeps the requests."""

import contextvars
from concurrent.futures import Future

from openbox_core.errors import OpenBoxConfigError

from ..blocking import block_on
from ..checkpoints import StoredCheckpoints
from ..protocol.polls import ApprovalStatus
from ..run.kernel import Kernel
from ..run.pause import cancel_paused
from ..server_checkpoints import ServerCheckpoints
from ..store import Store, paused
from .desk import Approvals
from .views import PausedRun, paused_run_of


class RemoteApprovals(Approvals):
    def __init__(self, checkpoints: StoredCheckpoints | ServerCheckpoints, kernel: Kernel) -> None:
        self._checkpoints = checkpoints
        self._kernel = kernel

    @property
    def _store(self) -> Store:  # type: ignore[override]
        raise OpenBoxConfigError(
            "With api_url, requests and grants are kept by the policy server, and an agent's key cannot decide "
            "them. Use the server's console. Here, only resumable() and cancel() work."
        )

    def resumable(self) -> list[PausedRun]:
        if isinstance(self._checkpoints, ServerCheckpoints):
            return contextvars.Context().run(block_on, _on_the_server(self._checkpoints))
        with self._checkpoints.store.read() as tx:
            waiting = paused.waiting(tx)
        poll = self._kernel.outbox.poll
        polls = [[poll(saved.workflow_id, saved.run_id, name) for name in saved.approval_ids] for saved in waiting]
        return [paused_run_of(saved) for saved, asked in zip(waiting, polls, strict=True) if all(map(_decided, asked))]

    def cancel(self, run_id: str, *, by: str = "the application", reason: str | None = None) -> None:
        why = f"cancelled by {by}" + (f": {reason}" if reason else "")
        contextvars.Context().run(block_on, cancel_paused(self._kernel, run_id, why))


async def _on_the_server(checkpoints: ServerCheckpoints) -> list[PausedRun]:
    pages = [await checkpoints.resumable(None)]
    while pages[-1].after is not None:
        pages.append(await checkpoints.resumable(pages[-1].after))
    return [PausedRun(*run) for page in pages for run in page.runs]


def _decided(asked: Future[ApprovalStatus]) -> bool:
    return asked.exception() is None and asked.result().state != "pending"
