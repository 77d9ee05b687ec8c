"""`decide="local"`: an agent holds its server's policy, and goes ahead by itself where the answer must be allow."""

from .judge import LocalJudge

__all__ = ["LocalJudge"]
