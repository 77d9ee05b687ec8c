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
from .inbox import EventStream
from .json_lines import JsonLinesLog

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
