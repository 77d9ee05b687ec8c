"""A server's webhooks and notices: what it tells of requests, votes, decisions and freezes, and how that arrives."""

from .destinations import AppriseDestination, Destination, WebhookDestination
from .dispatcher import Dispatcher

__all__ = ["AppriseDestination", "Destination", "Dispatcher", "WebhookDestination"]
