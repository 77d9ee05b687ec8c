"""Changes to other libraries, kept so that they can be undone."""

import functools
import gc
from collections.abc import Callable
from types import BuiltinFunctionType, ModuleType
from typing import Any

from wrapt import register_post_import_hook

_ABSENT = object()
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE

# A hook for a module that is never imported cannot be withdrawn, so each name is registered once.
_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


class _LikeBuiltin(staticmethod):  # type: ignore[type-arg]
    """As a built-in function does, it stays unbound when it is a class attribute, and is pickled by name."""

    def __reduce__(self) -> str:
        return self.__name__


def replacement(owner: Any, name: str, wrapper: Callable[[Any], Any]) -> Any:
    """`wrapper(original)`, made to pass for the original. It names `owner` as its home, where pickle looks for it."""
    original = getattr(owner, name)
    ours: Any = functools.wraps(original)(wrapper(original))
    if isinstance(original, BuiltinFunctionType):
        ours = _LikeBuiltin(ours)
    if isinstance(owner, type):
        ours.__module__, ours.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    elif isinstance(owner, ModuleType):
        ours.__module__ = owner.__name__
    return ours


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
        """Replace a function of a module or class with `wrapper(original)`."""
        before, ours = vars(owner).get(name, _ABSENT), replacement(owner, name, wrapper)
        _set(owner, name, ours)

        def undo() -> None:
            # Whoever has wrapped ours since keeps their wrapper. Ours does nothing outside a run.
            if vars(owner).get(name) is ours:
                delattr(owner, name) if before is _ABSENT else _set(owner, name, before)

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


def _set(owner: Any, name: str, value: Any) -> None:
    if not (isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE):
        setattr(owner, name, value)
        return
    # A class written in C refuses `setattr`. So we write to the dictionary behind its read-only view, and then tell
    # the interpreter to drop what it has cached, as the C API asks of anyone who changes a type.
    import ctypes

    (members,) = gc.get_referents(vars(owner))
    members[name] = value
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))(owner)


def _imported(module: ModuleType) -> None:
    for install in list(_waiting.pop(module.__name__, ())):
        install(module)
