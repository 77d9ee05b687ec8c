"""Hooks on starting a process. What the process then does is out of sight."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..run.activity import Activity
from ..run.operation import Operation, watchers
from ..run.place import here
from .functions import Wrapper
from .patches import Patches
from .paths import as_text

Command = list[Any]
"""The program, then its arguments."""

_SHELL = ("cmd.exe", "/c") if os.name == "nt" else ("/bin/sh", "-c")
_HEADER = r"(?:(?:proxy-)?authorization|cookie):"
# In a script, neither pattern can swallow a separator or a substitution, and so hide a command from the rules.
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*):[^\s/;&|$`'\"()<>]+@")
_QUOTED_HEADER = re.compile(rf"((?:-H|--header)[ =]*(['\"]){_HEADER})[^'\"$`]*\2", re.IGNORECASE)
_HEADER_ARGUMENT = re.compile(rf"^((?:-H|--header=)?{_HEADER}).*", re.IGNORECASE)


def wrappers() -> dict[tuple[ModuleType, str], Wrapper]:
    found: dict[tuple[ModuleType, str], Wrapper] = {
        # These two are for event loops that are not built on `BaseEventLoop`.
        (asyncio, "create_subprocess_exec"): _awaited(_exec),
        (asyncio, "create_subprocess_shell"): _awaited(_shell),
    }
    for names, wrapper in (
        ("system", _judged(lambda command: [*_SHELL, command])),
        ("execv execve posix_spawn posix_spawnp", _judged(lambda path, argv, *_, **__: [path, *argv[1:]])),
        ("execvp execvpe", _judged(lambda file, args, env=None: [file, *args[1:]])),
        ("spawnv spawnve spawnvp spawnvpe", _judged(lambda mode, file, args, env=None: [file, *args[1:]])),
        ("fork forkpty", _fork),
    ):
        found |= {(os, name): wrapper for name in names.split()}
    return found


def install(patches: Patches) -> None:
    patches.wrap(subprocess.Popen, "__init__", _popen)
    # gevent may patch later, and then its own class takes the place of that one.
    patches.when_imported("gevent.subprocess", lambda module: patches.wrap(module.Popen, "__init__", _popen))
    # Judged before they reach `Popen`, where a wait for the verdict would hold up the event loop.
    patches.wrap(asyncio.BaseEventLoop, "subprocess_exec", _awaited(_on_loop(_exec)))
    patches.wrap(asyncio.BaseEventLoop, "subprocess_shell", _awaited(_on_loop(_shell)))
    starting = _judged(lambda self: [sys.executable, "<multiprocessing>"])
    patches.when_imported("multiprocessing.process", lambda module: patches.wrap(module.BaseProcess, "start", starting))


def _operation(activities: list[Activity], command: Command) -> Operation:
    program, *args = map(as_text, command)
    name = f"run {os.path.basename(program)}"
    return Operation(activities, "process", name, function=program, module="subprocess", args=[*map(_public, args)])


def _public(argument: str) -> str:
    argument = _QUOTED_HEADER.sub(r"\1\2", _URL_PASSWORD.sub(r"\1@", argument))
    return _HEADER_ARGUMENT.sub(r"\1", argument)


def _judged(describe: Callable[..., Command]) -> Wrapper:
    def wrapper(original: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not (activities := watchers("process")):
                return original(*args, **kwargs)
            with _operation(activities, describe(*args, **kwargs)):
                return original(*args, **kwargs)

        return call

    return wrapper


def _awaited(describe: Callable[..., Command]) -> Wrapper:
    def wrapper(original: Any) -> Any:
        async def call(*args: Any, **kwargs: Any) -> Any:
            if not (activities := watchers("process")):
                return await original(*args, **kwargs)
            async with _operation(activities, describe(*args, **kwargs)):
                return await original(*args, **kwargs)

        return call

    return wrapper


def _exec(program: Any, *args: Any, executable: Any = None, **_: Any) -> Command:
    return [executable or program, *args]


def _shell(cmd: Any, *args: Any, executable: Any = None, **_: Any) -> Command:
    return [executable or _SHELL[0], _SHELL[1], cmd, *args]


def _on_loop(describe: Callable[..., Command]) -> Callable[..., Command]:
    return lambda self, protocol_factory, *args, **kwargs: describe(*args, **kwargs)


def _popen(original: Any) -> Any:
    positional = ("bufsize", "executable", "stdin", "stdout", "stderr", "preexec_fn", "close_fds", "shell")

    def start(self: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
        if not (activities := watchers("process")):
            original(self, args, *rest, **kwargs)
            return
        single = isinstance(args, str | bytes | os.PathLike)
        # A copy, so that what runs is what was judged, also after a wait for approval.
        words = [args] if single else list(args)
        options = dict(zip(positional, rest, strict=False)) | kwargs
        describe = _shell if options.get("shell") else _exec
        with _operation(activities, describe(*words, executable=options.get("executable"))):
            original(self, args if single else words, *rest, **kwargs)

    return start


def _fork(original: Any) -> Any:
    def fork() -> Any:
        with contextlib.ExitStack() as span:
            if activities := watchers("process"):
                span.enter_context(_operation(activities, [sys.executable, "<fork>"]))
            result = original()
            if (result[0] if isinstance(result, tuple) else result) == 0:
                # The run and its record belong to the parent. The child must not write to a copy of them.
                span.pop_all()
                here.set(None)
            return result

    return fork
