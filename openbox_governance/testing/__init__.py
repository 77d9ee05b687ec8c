"""Test a governed agent offline, with a fake policy server and a scripted model.

For the pytest fixtures, put `pytest_plugins = ["openbox_governance.testing.fixtures"]` in `conftest.py`.
"""

from typing import TYPE_CHECKING

from .fake_core import FakeCore
from .script import ScriptError, call

if TYPE_CHECKING:
    from .agentrt_model import ScriptedModel

__all__ = ["FakeCore", "ScriptError", "ScriptedModel", "call"]

if not TYPE_CHECKING:  # A visible `__getattr__` would hide misspelt imports from type checkers.

    def __getattr__(name: str) -> object:
        if name == "ScriptedModel":  # Lazy, because it imports its runtime.
            from .agentrt_model import ScriptedModel

            return ScriptedModel
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
