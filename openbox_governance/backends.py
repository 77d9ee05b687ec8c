"""Connects the kernel to where its verdicts come from: a policy server, or the embedded engine."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from openbox_core.errors import OpenBoxConfigError

from .checkpoints import StoredCheckpoints
from .defaults import DEFAULT_POLICY
from .options import GovernanceOptions
from .run.kernel import Kernel
from .transport.embedded import EmbeddedTransport
from .transport.outbox import Outbox

if TYPE_CHECKING:
    from .approvals import Approvals
    from .engine import Engine


@dataclass(frozen=True)
class Backend:
    outbox: Outbox
    checkpoints: StoredCheckpoints
    engine: "Engine | None" = None

    def approvals(self, kernel: Kernel) -> "Approvals":
        from .approvals.desk import Approvals
        from .approvals.remote import RemoteApprovals

        return RemoteApprovals(self.checkpoints, kernel) if self.engine is None else Approvals(self.engine.store)

    def refused_tools(self, names: list[str], session_id: object, can_ask: bool) -> set[str]:
        return self.engine.refused_tools(names, session_id, can_ask) if self.engine else set()

    def unknown_tools(self, names: list[str]) -> list[str]:
        return self.engine.policy.unknown_tools(names) if self.engine else []


def open_backend(options: GovernanceOptions, engine_name: str) -> Backend:
    # Each side is imported only when it is used.
    if options.api_url is not None:
        from .transport.client import RemoteClient
        from .transport.http import HttpTransport

        transport = HttpTransport(
            lambda: RemoteClient(options, engine_name),
            options.timeout_seconds,
            fail_open=options.on_api_error == "fail_open",
        )
        return Backend(Outbox(transport), StoredCheckpoints(options.store))

    from .engine import Engine, LivePolicy
    from .engine.runs import close_abandoned
    from .store import open_store

    if options.policy is None and not os.path.exists(DEFAULT_POLICY):
        raise OpenBoxConfigError(
            f"There is no {DEFAULT_POLICY} in {os.getcwd()}. Write one with `openbox-governance init`, "
            "or pass policy=, or pass api_url= and api_key= for a policy server."
        )
    policy = LivePolicy(DEFAULT_POLICY if options.policy is None else options.policy)
    engine = Engine(policy, open_store(options.store))
    # Bounded, so that a start does not slow down as the store fills. The next one takes the rest.
    close_abandoned(engine.store, most_silent=20)
    return Backend(Outbox(EmbeddedTransport(engine)), StoredCheckpoints(options.store, engine.store), engine)
