"""What a database statement does, read from its text, and what conditions and traces see of it."""

from collections.abc import Mapping
from typing import Any

from ..redis import without_quoted
from .tokens import names_in, without_literals
from .verbs import UNKNOWN, verb_counts, verbs_of

__all__ = ["UNKNOWN", "db_views", "names_in", "sanitized", "verb_counts", "verbs_of", "without_literals"]

_NOT_SQL = ("redis", "mongodb")


def db_views(span: Mapping[str, object]) -> list[dict[str, Any]]:
    """One view for each verb. The statement outranks the operation that its sender claims."""
    view = {name: value for name in ("system", "statement") if isinstance(value := span.get(f"db_{name}"), str)}
    if "system" in view:
        view["system"] = view["system"].lower()
    claimed = span.get("db_operation")
    if view.get("statement") and view.get("system") not in _NOT_SQL:
        verbs = verbs_of(view["statement"], view.get("system")) or [""]
    elif isinstance(claimed, str):
        verbs = [claimed.upper()]
    else:
        return [view]
    if view.get("system") == "redis":
        # A pipeline's commands of one verb come as one span, a line each.
        lines = view.get("statement", "").split("\n")
        if all(line.partition(" ")[0] == verbs[0] for line in lines):
            return [{**view, "statement": line, "operation": verbs[0]} for line in lines]
    # Refusing to undo work would leave it, and its locks, in place.
    return [view if verb == UNKNOWN else {**view, "operation": verb} for verb in verbs if verb != "ROLLBACK"]


def sanitized(statement: str, system: str | None) -> str:
    """The statement with `?` for each value that is written in it."""
    return without_quoted(statement) if system == "redis" else without_literals(statement, system)
