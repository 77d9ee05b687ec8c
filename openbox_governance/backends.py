"""Connects the kernel to where its verdicts come from: a policy server, or the embedded engine."""

import contextlib
import functools
import os
import time
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

from openbox_core.errors import GovernanceAPIError, OpenBoxConfigError

from .background import Workers, without_stalling
from .blocking import settled
from .checkpoints import StoredCheckpoints
from .deadlines import WouldWait
from .defaults import DEFAULT_POLICY
from .options import GovernanceOptions
from .run.kernel import Kernel, ToolFilter
from .transport.embedded import EmbeddedTransport
from .transport.outbox import Outbox

if TYPE_CHECKING:
    from .approvals import Approvals
    from .engine import Engine, LivePolicy
    from .freezes import Freezes
    from .local import LocalJudge
    from .server_checkpoints import ServerCheckpoints
    from .transport.http import HttpTransport
    from .transport.recovery import Recovery

# How long a model call waits to learn which tools to hide.
_ADVICE_SECONDS = 5.0


@dataclass(frozen=True)
class Backend:
    outbox: Outbox
    checkpoints: "StoredCheckpoints | ServerCheckpoints"
    engine: "Engine | None" = None
    policy: "LivePolicy | None" = None
    workers: Workers | None = None
    judge: "LocalJudge | None" = None

    def approvals(self, kernel: Kernel) -> "Approvals":
        from .approvals.desk import Approvals
        from .approvals.remote import RemoteApprovals

        if self.engine is None:
            return RemoteApprovals(self.checkpoints, kernel)
        return Approvals(self.engine.store, self.engine.own_policy_after)

    def freezes(self) -> "Freezes":
        from .freezes import Freezes

        if self.engine is None:
            raise OpenBoxConfigError(
                "With api_url, freezes are kept by the policy server, and an agent's key cannot change them. "
                "Use /api/v1/freezes with an approver's key, or `openbox-governance freeze` on the server's store."
            )
        return Freezes(self.engine.store)

    async def tool_filter(self, session_id: object, can_ask: bool) -> ToolFilter:
        """It is only advice, so a store that is in trouble hides no tool."""
        if self.engine is not None and self.workers is not None:
            make = functools.partial(self.engine.tool_filter, session_id, can_ask)
            if self.engine.store.is_local:
                with contextlib.suppress(WouldWait, GovernanceAPIError):
                    return without_stalling(make)
            made = self.workers.submit(make, time.monotonic() + _ADVICE_SECONDS)
            if await settled(made, _ADVICE_SECONDS) and made.exception() is None:
                return made.result()
        return lambda _: set()

    def unknown_tools(self, names: list[str]) -> list[str]:
        return self.policy.loaded.unknown_tools(names) if self.policy else []


def open_backend(options: GovernanceOptions, engine_name: str) -> Backend:
    timeout = options.timeout_seconds
    # Each side is imported only when it is used.
    if options.api_url is not None:
        from .server_checkpoints import ServerCheckpoints
        from .transport.client import RemoteClient
        from .transport.http import HttpTransport

        transport = HttpTransport(lambda: RemoteClient(options, engine_name), timeout)
        fail_open = options.on_api_error == "fail_open"
        recovery = _recovery(options, transport) if options.decide == "local" else None
        if recovery is None:
            _look_at_old_outbox(os.fspath(options.store))
        outbox = Outbox(transport, timeout, fail_open=fail_open, batches=transport, recovery=recovery)
        judge = None
        if recovery is not None:
            from .local import LocalJudge

            judge = LocalJudge(options, outbox, transport)
        if options.checkpoints == "server":
            return Backend(outbox, ServerCheckpoints(outbox, transport, fail_open=fail_open), judge=judge)
        return Backend(outbox, StoredCheckpoints(options.store, timeout), judge=judge)

    from .engine import Engine, LivePolicy
    from .engine.deferring import DeferringEngine
    from .engine.runs import close_abandoned
    from .store import leases, open_store

    if options.policy is None and not os.path.exists(DEFAULT_POLICY):
        raise OpenBoxConfigError(
            f"There is no {DEFAULT_POLICY} in {os.getcwd()}. Write one with `openbox-governance init`, "
            "or pass policy=, or pass api_url= and api_key= for a policy server."
        )
    policy = LivePolicy(DEFAULT_POLICY if options.policy is None else options.policy)
    engine = Engine(policy, open_store(options.store), embedded_as=options.agent_name)
    # Bounded, so that a start does not slow down as the store fills. The next one takes the rest.
    close_abandoned(engine.store, most_silent=20)
    workers = Workers("openbox-store")
    store = engine.store
    deferring = DeferringEngine(engine, workers.submit, is_on=store.is_local and not options.screen_output)
    outbox = Outbox(EmbeddedTransport(deferring, workers, timeout, store.where, is_local=store.is_local), timeout)
    deferring.on_dropped = outbox.drop
    if leases.is_alive(leases.this_process()) is None:  # other processes can tell that it lives only by its heartbeat
        outbox.keep_awake()
    return Backend(outbox, StoredCheckpoints(options.store, timeout, store), engine, policy, workers)


def _recovery(options: GovernanceOptions, transport: "HttpTransport") -> "Recovery | None":
    """The outbox on disk, which lies beside the store's file."""
    store = os.fspath(options.store)
    if "://" in store or store == ":memory:" or os.name != "posix":
        lacks = 'a file path as "store"' if os.name == "posix" else "the file locks of a POSIX system"
        warnings.warn(f'decide="local" needs {lacks} for its outbox, so the policy server is asked.', stacklevel=4)
        return None
    from .transport.journal import Journal
    from .transport.recovery import Recovery

    assert options.api_url is not None and options.api_key is not None
    journal = Journal(store, options.api_url, options.api_key.get_secret_value())
    return Recovery(journal, transport.key_name, options.timeout_seconds)


def _look_at_old_outbox(store: str) -> None:
    """An agent that no longer decides locally may have left one."""
    from .transport.journal_files import outbox_beside

    if os.name == "posix" and os.path.isdir(root := outbox_beside(store)):
        from .transport.leftovers import delete_old_refused, warn_of_stranded

        delete_old_refused(root)
        warn_of_stranded(root)
