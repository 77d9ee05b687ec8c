"""One adapter per runtime. They translate; the rules of governing live in the kernel.

An adapter of your own needs these two names beside the methods of `Governance`.
"""

from ..run.model_call import Reply
from ..run.pending_call import Paused

__all__ = ["Paused", "Reply"]
