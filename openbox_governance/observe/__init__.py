"""Watching runs: the events that listeners get, and two ready-made ways to read them."""

from .events import (
    ApprovalDecided,
    ApprovalRequested,
    Event,
    FileChanged,
    Lagged,
    ModelEnded,
    ModelStarted,
    RunEnded,
    RunStarted,
    StoreFailed,
    ToolEnded,
    ToolStarted,
    VerdictGiven,
)
from .json_lines import JsonLinesLog
from .stream import EventStream

__all__ = [
    "ApprovalDecided",
    "ApprovalRequested",
    "Event",
    "EventStream",
    "FileChanged",
    "JsonLinesLog",
    "Lagged",
    "ModelEnded",
    "ModelStarted",
    "RunEnded",
    "RunStarted",
    "StoreFailed",
    "ToolEnded",
    "ToolStarted",
    "VerdictGiven",
]
