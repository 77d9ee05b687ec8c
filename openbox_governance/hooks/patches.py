"""Replaces functions of other libraries with our wrappers, and keeps what is needed to undo that."""

import functools
import gc
import os
import sys
import tokenize
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinFunctionType, ModuleType
from typing import Any

from wrapt import register_post_import_hook

Function = Callable[..., Any]
"""A library's function. Its arguments and its result are the application's own."""
Wrapper = Callable[[Function], Function]
"""Takes the original function, and returns the one that replaces it."""

_ABSENT = object()
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE

# The import system works through the first three. Tracebacks read source through the fourth, and from Python 3.14
# coverage.py does so through the last, in the middle of the code that it measures. Leaving them alone exempts that
# work by who does it, so no path is ever exempt. `tokenize` is imported here to bind the real `open`.
_UNPATCHED_MODULES = ("posix", "nt", "_io", tokenize.__name__, "coverage.python")
_CAPABILITY_SETS = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks)

# A hook for a module that is never imported cannot be withdrawn, so each name is registered once.
_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


class _LikeBuiltin(staticmethod):  # type: ignore[type-arg]
    """Wraps a built-in function. Like one, it stays unbound as a class attribute, and is pickled by name."""

    def __reduce__(self) -> str:
        return self.__name__


def replacement(owner: object, name: str, wrapper: Wrapper) -> Function:
    """`wrapper(original)` with the original's metadata. Its qualified name points to `owner`, so pickle finds it."""
    original = getattr(owner, name)
    ours: Function = functools.wraps(original)(wrapper(original))
    if isinstance(original, BuiltinFunctionType):
        ours = _LikeBuiltin(ours)
    if isinstance(owner, type):
        ours.__module__, ours.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    elif isinstance(owner, ModuleType):
        ours.__module__ = owner.__name__
    return ours


class Patches:
    """A set of changes to libraries, which `undo` reverts in reverse order."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []

    def wrap(self, owner: object, name: str, wrapper: Wrapper) -> None:
        """Replace a function of a module or class with `wrapper(original)`."""
        before, ours = vars(owner).get(name, _ABSENT), replacement(owner, name, wrapper)
        _set(owner, name, ours)

        def undo() -> None:
            # If another library has wrapped ours since, both stay in place. Ours does nothing outside a run.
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


def _set(owner: object, name: str, value: object) -> None:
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


def wrap_everywhere(patches: Patches, wrappers: Mapping[tuple[ModuleType, str], Wrapper]) -> None:
    """Wrap each (module, name) under every global name that it has, so that `from os import remove` is covered too.

    A name that this platform lacks is skipped.
    """
    replacements: dict[int, Function] = {}
    originals: dict[int, Function] = {}
    for (module, name), wrapper in wrappers.items():
        if (original := getattr(module, name, None)) is None:
            continue
        ours = replacement(module, name, wrapper)
        replacements[id(original)], originals[id(ours)] = ours, original
        for supported in _CAPABILITY_SETS:
            # `shutil` and others look a function up in these sets before they pass it a descriptor.
            if original in supported:
                supported.add(ours)
                patches.on_undo(functools.partial(supported.discard, ours))
    # This keeps our wrappers alive until the undo, or the ids in `originals` could be reused by other objects.
    patches.on_undo(replacements.clear)
    patches.on_undo(lambda: _rebind(originals))
    _rebind(replacements)


def _rebind(by_id: dict[int, Function]) -> None:
    wanted = set(by_id)
    for names in _namespaces():
        if not wanted.isdisjoint(map(id, list(names.values()))):
            names.update({name: by_id[id(value)] for name, value in names.copy().items() if id(value) in wanted})


def _namespaces() -> Iterator[dict[str, object]]:
    for name, module in sys.modules.copy().items():
        # Neither `isinstance` nor `vars`: either would make a lazy module load.
        if issubclass(type(module), ModuleType) and name not in _UNPATCHED_MODULES:
            yield object.__getattribute__(module, "__dict__")
