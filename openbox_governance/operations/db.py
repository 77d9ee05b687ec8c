"""What conditions see of db work."""

from collections.abc import Mapping
from typing import Any

from .sql import verbs_of

_NOT_SQL = ("redis", "mongodb")


def db_views(span: Mapping[str, Any]) -> list[dict[str, Any]]:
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
    # Refusing to undo work would leave it, and its locks, in place.
    return [{**view, "operation": verb} for verb in verbs if verb != "ROLLBACK"]
