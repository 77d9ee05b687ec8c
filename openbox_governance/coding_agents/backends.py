"""Where a hook's verdicts come from. Each side is imported only when it is used, since a hook must start quickly."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from openbox_core.errors import OpenBoxConfigError

from ..protocol.events import GovernanceEvent
from ..protocol.polls import ApprovalStatus, read_status
from ..protocol.verdicts import Verdict, read_verdict
from ..version import __version__

if TYPE_CHECKING:
    from ..engine import Engine


@dataclass(frozen=True)
class EngineBackend:
    """An engine in this process. `owner` is the key's, or "" for a local policy."""

    engine: "Engine"
    owner: str = ""

    @classmethod
    def open(cls, policy: str, store: str, agent_name: str | None = None) -> "EngineBackend":
        from ..engine import Engine, LivePolicy
        from ..store import open_store

        return cls(Engine(LivePolicy(policy), open_store(store), embedded_as=agent_name))

    def evaluate(self, event: GovernanceEvent) -> Verdict:
        return self.engine.evaluate(event, self.owner)

    def poll(self, run_id: str, approval_id: str) -> ApprovalStatus | None:
        return self.engine.poll(run_id, approval_id, self.owner)


class ServerBackend:
    """The team's server, through the base SDK's blocking client. Every fault raises."""

    def __init__(self, url: str, key: str, timeout: float) -> None:
        from openbox_core.client import EvaluationClient
        from openbox_core.config import OpenBoxConfig

        # Checked here first, because the base SDK's error quotes the start of the key.
        if not re.fullmatch(r"obx_(live|test)_\w+", key, re.ASCII):
            raise OpenBoxConfigError("OPENBOX_API_KEY must hold an agent's key, such as obx_live_…, with no spaces")
        config = OpenBoxConfig.resolve(api_url=url, api_key=key, on_api_error="fail_closed")
        self._client = EvaluationClient(
            api_url=config.api_url,
            api_key=key,
            timeout_seconds=timeout,
            on_api_error="fail_closed",
            sdk_engine="governance",
            sdk_version=__version__,
        )

    def evaluate(self, event: GovernanceEvent) -> Verdict:
        return read_verdict(self._client.evaluate(event.to_wire()).raw)

    def poll(self, run_id: str, approval_id: str) -> ApprovalStatus | None:
        result = self._client.poll_approval(run_id, run_id, approval_id)
        return None if result is None else read_status(result.raw)
