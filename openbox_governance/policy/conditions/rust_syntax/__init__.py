"""Patterns in the syntax of Rust's regex crate, written again for RE2.

Version 0.1 ran patterns with that crate, so policies may use what only it has, such as `(?x)` or `[a-z&&[^x]]`.
What the two have in common passes through with its meaning unchanged.
"""

from .scanner import NotRustSyntax, Untranslatable
from .translation import NO_WORD_EDGES, Translation

__all__ = ["NO_WORD_EDGES", "NotRustSyntax", "Translation", "Untranslatable"]
