"""Reads a hook's span into views: the `http`, `db`, `file` or `process` values that conditions see."""

from collections.abc import Mapping
from typing import Any

from .http import http_views
from .local import file_views, process_views
from .sql import db_views

_VIEWS = {"http_request": ("http", http_views), "db_query": ("db", db_views), "file_operation": ("file", file_views)}


def views_of(span: Mapping[str, object]) -> list[tuple[str, dict[str, Any]]]:
    """The views of a span, each with its kind. Every one is judged, and the strictest verdict stands.

    A rename has two views, and a SQL script has one for each verb.
    A field that a span lacks is left out, so that a condition which reads it refuses the action.
    """
    if _is_process(span):
        return process_views(span)
    if (known := _VIEWS.get(str(span.get("hook_type")))) is None:
        return []
    return [(known[0], view) for view in known[1](span)]


def kinds_of(span: Mapping[str, object]) -> tuple[str, ...]:
    """The kinds that a span's views can have, without the work of reading it."""
    if _is_process(span):
        return ("process", "file")
    return () if (known := _VIEWS.get(str(span.get("hook_type")))) is None else (known[0],)


def _is_process(span: Mapping[str, object]) -> bool:
    return span.get("hook_type") == "function_call" and span.get("module") == "subprocess"
