"""What the built-in adapters share. It is the only code under `runtimes` that reaches into the kernel.

It is not public. An adapter of your own needs only `Governance`, `runtimes.Reply` and `runtimes.Paused`.
"""

from ...blocking import block_on, settled
from ...errors import Blocked, Refusal
from ...hooks.patches import Patches
from ...protocol.events import Status
from ...protocol.values import fields_of, to_json
from ...run.checkpoint import CannotResume
from ...run.context import Binding
from ...run.conversation import WITHHELD
from ...run.endings import Abandoned
from ...run.late_start import hold_approval, start_late
from ...run.model_call import ModelCall
from ...run.pause import PausableScope, ResumedScope
from ...run.pending_call import Paused
from ...run.reply import Reply
from ...run.scope import bound_steps
from ...run.state import RunState
from ...run.tool_call import ToolCall, Validate
from ...run.turn_end import MAX_CONTINUATIONS, Check, TurnEndHook
from .client_formats import Json, ModelApi, TextField, objects_in, parsed_arguments, text_of, with_text
from .client_requests import ClientCall, Routes, refuse_route
from .messages import MessageFormat, WithheldPrompts
from .pausing import can_pause, pause, paused_state, refuse_pause, resume_scope, waiting_calls, withdraw_abandoned
from .schemas import awaits_values, changed_arguments, faults_in, loosened, require_as_judged, restores, with_defaults
from .scopes import (
    attach,
    attached,
    closing,
    current_run,
    enclosing_runs,
    has_masks,
    has_opened,
    is_in_call,
    is_in_model_call,
    is_in_run,
    overriding_refusal,
    raise_if_refused,
    rebound,
    run_id_of,
    run_of,
)
from .streams import GatedStream, GatedText
from .support import UnsupportedRuntime, overriding_model, require
from .tools import (
    ToolFailed,
    is_governed_tool,
    is_screened,
    note_asked,
    offered,
    recheck,
    reuse_verdict,
    tell_model,
    warn_of_ungated,
    warn_of_unknown_tools,
)

__all__ = [
    "MAX_CONTINUATIONS",
    "WITHHELD",
    "Abandoned",
    "Binding",
    "Blocked",
    "CannotResume",
    "Check",
    "ClientCall",
    "GatedStream",
    "GatedText",
    "Json",
    "MessageFormat",
    "ModelApi",
    "ModelCall",
    "Patches",
    "PausableScope",
    "Paused",
    "Refusal",
    "Reply",
    "ResumedScope",
    "Routes",
    "RunState",
    "Status",
    "TextField",
    "ToolCall",
    "ToolFailed",
    "TurnEndHook",
    "UnsupportedRuntime",
    "Validate",
    "WithheldPrompts",
    "attach",
    "attached",
    "awaits_values",
    "block_on",
    "bound_steps",
    "can_pause",
    "changed_arguments",
    "closing",
    "current_run",
    "enclosing_runs",
    "faults_in",
    "fields_of",
    "has_masks",
    "has_opened",
    "hold_approval",
    "is_governed_tool",
    "is_in_call",
    "is_in_model_call",
    "is_in_run",
    "is_screened",
    "loosened",
    "note_asked",
    "objects_in",
    "offered",
    "overriding_model",
    "overriding_refusal",
    "parsed_arguments",
    "pause",
    "paused_state",
    "raise_if_refused",
    "rebound",
    "recheck",
    "refuse_pause",
    "refuse_route",
    "require",
    "require_as_judged",
    "restores",
    "resume_scope",
    "reuse_verdict",
    "run_id_of",
    "run_of",
    "settled",
    "start_late",
    "tell_model",
    "text_of",
    "to_json",
    "waiting_calls",
    "warn_of_ungated",
    "warn_of_unknown_tools",
    "with_defaults",
    "with_text",
    "withdraw_abandoned",
]
