"""What a run has screened, so that a masked value stays masked on every later turn."""

import json
from collections.abc import Iterable
from typing import Any

from ..wire.values import to_json


class Masks:
    def __init__(self) -> None:
        self._screened: set[object] = set()
        self._masked: dict[str | tuple[str, ...], Any] = {}

    def __bool__(self) -> bool:
        return bool(self._masked)

    def unscreened(self, values: Iterable[Any]) -> list[Any]:
        found = {_key(value): value for value in values}
        return [value for key, value in found.items() if key not in self._screened]

    def remember(self, value: Any, masked: Any) -> None:
        self._screened.update((_key(value), _key(masked)))
        if masked is not value:
            self._masked[_key(value)] = masked

    def saved(self) -> list[Any]:
        return [[key if isinstance(key, str) else list(key), to_json(masked)] for key, masked in self._masked.items()]

    def restore(self, saved: list[Any]) -> None:
        self._masked = {key if isinstance(key, str) else tuple(key): masked for key, masked in saved}

    def apply(self, value: Any) -> Any:
        """The masked form, or the same object when there is none."""
        return self._masked.get(_key(value), value) if self._masked else value


def _key(value: Any) -> str | tuple[str, ...]:
    return value if isinstance(value, str) else (json.dumps(to_json(value)),)
