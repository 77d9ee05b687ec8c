"""What a piece of SQL does, read from its text. Both the hooks and the engine ask."""

from .literals import names_in, without_literals
from .verbs import UNKNOWN, verb_counts, verbs_of

__all__ = ["UNKNOWN", "names_in", "verb_counts", "verbs_of", "without_literals"]
