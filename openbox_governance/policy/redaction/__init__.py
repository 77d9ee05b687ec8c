"""Finding personal data and secrets, and masking them."""

from .reading import read_redaction
from .redactor import PLACEHOLDER, Redactor, Unscannable

__all__ = ["PLACEHOLDER", "Redactor", "Unscannable", "read_redaction"]
