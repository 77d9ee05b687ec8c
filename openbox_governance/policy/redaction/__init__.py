"""Finding personal data and secrets, and masking them."""

from .kinds import PLACEHOLDER
from .reading import read_redaction
from .redactor import Redactor, Unscannable

__all__ = ["PLACEHOLDER", "Redactor", "Unscannable", "read_redaction"]
