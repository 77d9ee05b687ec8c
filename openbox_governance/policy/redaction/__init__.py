"""Finding personal data and secrets, and masking them."""

from typing import Any


class Unscannable(ValueError):
    """The value is too large or too deep to scan."""


class Redactor:
    def mask(self, value: Any) -> Any:
        raise NotImplementedError
