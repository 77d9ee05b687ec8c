"""What conditions see of http work."""

from collections.abc import Mapping
from typing import Any


def http_views(span: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{}]
