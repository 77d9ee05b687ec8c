"""What a piece of SQL does, read from its text. Both the hooks and the engine ask."""

from .verbs import verbs_of

__all__ = ["verbs_of"]
