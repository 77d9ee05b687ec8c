"""What starting a program leads to: the commands that it runs, and the files that its redirections open.

`grammar` parses a script, `syntax` and `words` turn the tree into `commands`, and `effects` follows them.
"""

from .effects import effects_of
from .findings import Effects

__all__ = ["Effects", "effects_of"]
