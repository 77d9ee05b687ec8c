"""Changes to other libraries, kept so that they can be undone."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

_ABSENT = object()

# A hook for a module that is never imported cannot be withdrawn, so each name is registered once.
_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
        """Replace a function of a module or class with `wrapper(original)`."""
        before, original = vars(owner).get(name, _ABSENT), getattr(owner, name)
        ours = functools.wraps(original)(wrapper(original))
        setattr(owner, name, ours)

        def undo() -> None:
            # Whoever has wrapped ours since keeps their wrapper. Ours does nothing outside a run.
            if vars(owner).get(name) is ours:
                delattr(owner, name) if before is _ABSENT else setattr(owner, name, before)

        self._undo.append(undo)

    def when_imported(self, module: str, install: Callable[[ModuleType], None]) -> None:
        """Install now if the module is loaded, or else when it is. We never import a library ourselves."""
        registered = module in _waiting
        waiting = _waiting.setdefault(module, [])
        waiting.append(install)
        self.on_undo(lambda: waiting.remove(install))
        if not registered:
            register_post_import_hook(_imported, module)

    def on_undo(self, undo: Callable[[], None]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()


def _imported(module: ModuleType) -> None:
    for install in list(_waiting.pop(module.__name__, ())):
        install(module)
