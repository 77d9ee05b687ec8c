"""`governance.approvals`: requests that wait for a person, paused runs, and grants."""

from ..run.checkpoint import CannotResume, OutcomeUnknown
from .desk import Approvals
from .terminal import TerminalPrompt
from .views import Approval, Grant, NotWaiting, PausedRun
from .webhook import NotDelivered, Webhook

__all__ = [
    "Approval",
    "Approvals",
    "CannotResume",
    "Grant",
    "NotDelivered",
    "NotWaiting",
    "OutcomeUnknown",
    "PausedRun",
    "TerminalPrompt",
    "Webhook",
]
