"""`governance.approvals`: requests that wait for a person, paused runs, and grants."""

from .desk import Approvals
from .remote import RemoteApprovals
from .terminal import TerminalPrompt
from .views import Approval, Grant, NotWaiting, PausedRun
from .webhook import NotDelivered, Webhook

__all__ = [
    "Approval",
    "Approvals",
    "Grant",
    "NotDelivered",
    "NotWaiting",
    "PausedRun",
    "RemoteApprovals",
    "TerminalPrompt",
    "Webhook",
]
