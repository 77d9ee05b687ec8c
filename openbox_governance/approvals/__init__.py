"""`governance.approvals`: requests that wait for a person, paused runs, and grants."""

from ..audit.requests import PastDecision, PastRequest
from ..engine.votes import EditRefused, NotQualified, NotWaiting
from ..run.checkpoint import CannotResume, OutcomeUnknown
from .desk import Approvals
from .terminal import TerminalPrompt
from .views import Approval, AskingRule, Grant, PausedRun, Vote
from .webhook import NotDelivered, Webhook

__all__ = [
    "Approval",
    "Approvals",
    "AskingRule",
    "CannotResume",
    "EditRefused",
    "Grant",
    "NotDelivered",
    "NotQualified",
    "NotWaiting",
    "OutcomeUnknown",
    "PastDecision",
    "PastRequest",
    "PausedRun",
    "TerminalPrompt",
    "Vote",
    "Webhook",
]
