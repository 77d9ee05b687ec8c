"""One adapter per runtime. They translate; the rules of governing live in the kernel.

An adapter of your own needs these two names beside the methods of `Governance`.
"""

from ..run.pending_call import Paused
from ..run.reply import Reply

__all__ = ["Paused", "Reply"]
