"""Replace a function under every global name that it has, so that `from os import remove` is covered too."""

import functools
import os
import sys
import tokenize
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

from .patches import Patches, replacement

Wrapper = Callable[[Any], Any]

# The import system works through the first three. Tracebacks read source through the fourth, and from Python 3.14
# coverage.py does so through the last, in the middle of the code that it measures. Leaving them alone exempts that
# work by who does it, so no path is ever exempt. `tokenize` is imported here to bind the real `open`.
_LEFT_ALONE = ("posix", "nt", "_io", tokenize.__name__, "coverage.python")
_ABILITIES = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks)


def wrap_everywhere(patches: Patches, wrappers: Mapping[tuple[ModuleType, str], Wrapper]) -> None:
    """Wrap each (module, name). A name that this platform lacks is passed over."""
    forth: dict[int, Any] = {}
    back: dict[int, Any] = {}
    for (module, name), wrapper in wrappers.items():
        if (original := getattr(module, name, None)) is None:
            continue
        ours = replacement(module, name, wrapper)
        forth[id(original)], back[id(ours)] = ours, original
        for able in _ABILITIES:
            # `shutil` and others look a function up in these sets before they pass it a descriptor.
            if original in able:
                able.add(ours)
                patches.on_undo(functools.partial(able.discard, ours))
    # `forth` is kept alive until then, or the ids in `back` could pass to other objects.
    patches.on_undo(forth.clear)
    patches.on_undo(lambda: _rebind(back))
    _rebind(forth)


def _rebind(by_id: dict[int, Any]) -> None:
    wanted = set(by_id)
    for names in _namespaces():
        if not wanted.isdisjoint(map(id, list(names.values()))):
            names.update({name: by_id[id(value)] for name, value in names.copy().items() if id(value) in wanted})


def _namespaces() -> Iterator[dict[str, Any]]:
    for name, module in sys.modules.copy().items():
        # Neither `isinstance` nor `vars`: either would make a lazy module load.
        if issubclass(type(module), ModuleType) and name not in _LEFT_ALONE:
            yield object.__getattribute__(module, "__dict__")
