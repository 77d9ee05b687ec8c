"""Refusals. Each extends the matching error of `openbox_core`, so one `except` serves every OpenBox SDK.

OpenBoxError
├── OpenBoxConfigError             an option or the policy file is wrong
│   └── OpenBoxAuthError           KeyRefused: the server does not accept the key
├── GovernanceBlockedError         Blocked: this action is forbidden
├── GovernanceHaltError            Halted: the run must end
├── GuardrailsValidationError      GuardrailFailed
├── ApprovalRejectedError          Rejected: a person said no, or nobody could be asked
├── ApprovalExpiredError           Expired
├── ApprovalTimeoutError           WaitTimedOut
└── GovernanceAPIError             NoVerdict: an outage, an unreadable reply or a failing store

Catch the names on the left. Every refusal has `rule_id`, `reason` and `action`.
"""

from typing import Any, ClassVar

from openbox_core import errors as core
from openbox_core.contracts.results import Verdict


class Refusal(core.OpenBoxError):
    """An action that governance did not let happen."""

    wording: ClassVar[str]
    # Whether `on_tool_block="tell_model"` may turn it into a tool result.
    tellable: ClassVar[bool] = False
    # Set by the kernel when the model is to be told, and the run goes on.
    told = False

    def __init__(self, action: str, reason: str, rule_id: str | None = None) -> None:
        rule = f' (rule "{rule_id}")' if rule_id else ""
        # The base errors disagree about their arguments, so none of their constructors is used.
        Exception.__init__(self, f"{action} {self.wording}{rule}: {reason}")
        self.action = action
        self.reason = reason
        self.rule_id = rule_id

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.action, self.reason, self.rule_id)


class Blocked(Refusal, core.GovernanceBlockedError):
    wording = "was blocked"
    tellable = True
    verdict = Verdict.BLOCK
    url = ""


class Halted(Refusal, core.GovernanceHaltError):
    wording = "was refused and the run halted"


class GuardrailFailed(Refusal, core.GuardrailsValidationError):
    wording = "failed a guardrail"
    tellable = True

    def __init__(self, action: str, reason: str, rule_id: str | None = None) -> None:
        super().__init__(action, reason, rule_id)
        self.reasons = reason.split("; ")


class Rejected(Refusal, core.ApprovalRejectedError):
    wording = "was not approved"
    tellable = True


class Expired(Refusal, core.ApprovalExpiredError):
    wording = "was not approved before its request expired"
    tellable = True


class WaitTimedOut(Refusal, core.ApprovalTimeoutError):
    wording = "was not approved in time"
    max_wait_ms: int | None = None


class NoVerdict(Refusal, core.GovernanceAPIError):
    wording = "was refused for want of a verdict"


class KeyRefused(Refusal, core.OpenBoxAuthError):
    wording = "was refused because the policy server does not accept our credentials"
