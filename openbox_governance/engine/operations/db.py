"""What conditions see of db work."""

from collections.abc import Mapping
from typing import Any


def db_views(span: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{}]
