"""The seam between the kernel and whatever gives verdicts."""

from typing import Any, Protocol

from openbox_core.contracts.results import ApprovalResult, EvaluationResult


class PolicyClient(Protocol):
    """The part of `openbox_core`'s `EvaluationClient` that we use. The embedded engine offers it too."""

    async def aevaluate(self, payload: dict[str, Any]) -> EvaluationResult: ...

    async def apoll_approval(self, workflow_id: str, run_id: str, activity_id: str) -> ApprovalResult | None: ...

    async def avalidate_api_key(self) -> bool: ...

    async def aclose(self) -> None: ...
