"""What conditions see of local work."""

from collections.abc import Mapping
from typing import Any


def file_views(span: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{}]


def process_views(span: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{}]
