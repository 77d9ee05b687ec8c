"""What the JSON routes take and answer. Docstrings and descriptions here are the text of the OpenAPI document."""

from typing import Annotated, Any, ClassVar, Literal
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, RootModel, SkipValidation, ValidationInfo, field_validator

from ..approvals import Approval
from ..audit import RunSummary, RunTree, Step
from ..protocol.reading import text_in
from ..protocol.values import JsonObject

MAX_BYTES = 10 * 1024 * 1024

_Verdict = Literal["allow", "require_approval", "block", "halt"]
_Period = Annotated[str | None, Field(description="A date, or an age such as 7d.")]


class Body(BaseModel):
    """A request's JSON body. No value is converted, so "1" is not a number."""

    model_config = ConfigDict(strict=True)

    max_bytes: ClassVar[int] = MAX_BYTES
    error_code: ClassVar[str] = "bad_request"


class EventBody(Body):
    """One step of a run. Other fields are recorded too. An id or a name is up to 512 bytes of printable text."""

    event_type: str = Field(
        description="WorkflowStarted, SignalReceived, ActivityStarted, ActivityCompleted, WorkflowCompleted or "
        "WorkflowFailed."
    )
    workflow_id: str
    run_id: str
    activity_id: str | None = Field(None, description="Every activity event needs it.")
    activity_type: str | None = Field(
        None,
        description="The tool's name. A model call is llm_call, or PromptSubmission at its start and LLMCompleted at "
        "its end. Every activity event needs it.",
    )
    activity_input: Any = Field(None, description="A list that starts with the tool's arguments, or with {prompt}.")
    activity_output: Any = Field(None, description="The tool's result, or the model's {reply_text}.")
    llm_model: str | None = Field(
        None,
        description="The model's name, also accepted as model. Without it, a rule that reads the model blocks the "
        "call.",
    )
    input_tokens: int | None = Field(
        None,
        description="All of a model call's input, cached or not. With no tokens, or only zeros, its usage is unknown.",
    )
    cached_input_tokens: int | None = Field(
        None, description="The part of input_tokens that was read from the provider's cache."
    )
    output_tokens: int | None = None
    total_tokens: int | None = None
    cost_usd: float | None = Field(None, description="Without it, the policy's prices apply.")


class VerdictReply(BaseModel):
    """What the agent may do."""

    verdict: _Verdict
    action: _Verdict
    governance_event_id: UUID = Field(description="A retry of the event gets the same one.")
    risk_score: float = Field(description="Always 0, since a policy scores nothing.")
    fallback_used: bool = Field(description="Always false.")
    reason: str
    policy_id: str | None = Field(None, description="The rule that decided.")
    guardrails_result: JsonObject | None = Field(None, description="Its redacted_input replaces what was sent.")
    metadata: JsonObject = Field(description="With await_completion, the completion is a gate too.")
    approval_id: str | None = Field(None, description="With require_approval: the request. Poll by the next three ids.")
    workflow_id: str | None = None
    run_id: str | None = None
    activity_id: str | None = None


class PollBody(Body):
    """The activity that waits."""

    max_bytes = 32 * 1024
    error_code = "bad_event"

    workflow_id: SkipValidation[str | None] = None
    run_id: str
    activity_id: str

    @field_validator("run_id", "activity_id", mode="before")
    @classmethod
    def _is_an_id(cls, value: object, field: ValidationInfo) -> str:
        name = str(field.field_name)
        return text_in({name: value}, name)


class PollReply(BaseModel):
    """Pending is require_approval, approved is allow, and rejected is block."""

    id: str
    action: _Verdict
    reason: str | None = None
    approval_expiration_time: str = Field(description="In the past when the request has expired.")
    approved_input: JsonObject | None = Field(None, description="An approver's edit.")
    expired: bool = Field(False, description="Nobody decided in time.")
    halted: bool = Field(False, description="The run was halted while the request waited.")
    gate_again: bool = Field(False, description="Send the call's start again. That is what uses the approval.")
    asked_again: JsonObject | None = Field(
        None, description="It was approved, but another rule now asks: its rule_id and reason. id is the new request."
    )


class KeyReply(BaseModel):
    """The agent that holds the key."""

    valid: bool
    active: bool
    agent_id: str
    agent_name: str
    environment: str
    message: str


class ApprovalsQuery(BaseModel):
    limit: int | None = Field(None, ge=1, description="At most this many. Without it, all.")
    after: str | None = Field(None, description="The id of the last request of the page before, decided or not.")


class ApprovalsReply(RootModel[list[Approval]]):
    """A list of requests, each with id, run_id, tool, args and reason."""


class DecisionPath(BaseModel):
    id: str = Field(description="The request's id.")
    decision: Literal["approve", "reject"] = Field(description="approve or reject.")


class DecisionBody(Body):
    """A rejection takes only a reason."""

    model_config = ConfigDict(extra="forbid")

    reason: str | None = None
    args: JsonObject | None = Field(
        None, description="Replaces the call's arguments, if the policy and the tool accept them."
    )
    revision: int | None = Field(None, description="The request's revision as you read it. Needed once it is over 0.")
    grant: Literal["call", "rule"] | None = Field(
        None, description="call or rule: also approve this exact call, or its rule, from now on."
    )
    duration: float | None = Field(
        None, description="Seconds that the grant lasts. Without it, the grant is for the session."
    )


class DecisionReply(BaseModel):
    """What became of the request."""

    id: str
    state: Literal["approved", "rejected", "pending"] = Field(description="pending: it needs more people.")


class RunsQuery(BaseModel):
    tool: list[str] = Field([], description="Runs that asked for this tool.")
    verdict: list[str] = Field([], description="Runs that got this verdict.")
    context: list[str] = Field([], description="Runs with this context, as NAME=VALUE.")
    identity: str | None = Field(None, description="Runs of the key with this name.")
    status: list[str] = Field([], description="Runs with this status, such as running or failed.")
    rule: list[str] = Field(
        [], description="Runs in which this rule gave the verdict. The period is then the verdict's."
    )
    shadow: list[str] = Field([], description="Runs in which a shadow rule would have given this verdict, or any.")
    since: _Period = None
    until: _Period = None
    after: str | None = Field(None, description="From the page before.")


class RunsReply(BaseModel):
    """One page of runs."""

    runs: list[RunSummary]
    after: str | None = Field(description="Pass it as after for the next page. Null on the last.")


class RunPath(BaseModel):
    id: str = Field(description="The run's id.")


class RunReply(BaseModel):
    """A run with its steps and sub-agents."""

    run: RunSummary = Field(description="Its summary.")
    children: tuple[Step | RunTree, ...]


class StopBody(Body):
    """The reason goes into the record."""

    reason: str | None = None


class StopReply(BaseModel):
    """What became of the run."""

    run_id: str
    state: Literal["halted"]


class HealthProblem(BaseModel):
    """Something that needs an operator, though the server still gives verdicts."""

    code: Literal["policy_not_reloaded", "replicas_differ"]
    message: str


class HealthReply(BaseModel):
    """The server is up."""

    status: Literal["ok", "degraded"]
    problems: list[HealthProblem] | None = Field(None, description="Only when it is degraded.")


class ErrorReply(BaseModel):
    """Every answer but 200."""

    code: str
    message: str
