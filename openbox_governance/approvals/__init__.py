"""`governance.approvals`: requests that wait for a person, paused runs, and grants."""

from .desk import Approvals
from .remote import RemoteApprovals
from .views import Approval, Grant, NotWaiting, PausedRun

__all__ = ["Approval", "Approvals", "Grant", "NotWaiting", "PausedRun", "RemoteApprovals"]
