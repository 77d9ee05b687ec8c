"""Hooks on starting a process. What the process then does is not seen."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from ..operations.spans import as_text, process_fields
from ..run.frames import current_frame
from ..run.operation import Operation, activities_for
from ..run.row import Row
from .files import Name
from .patches import Function, Patches, Wrapper

_Environment = Mapping[str, str] | Mapping[bytes, bytes]
_SHELL = ("cmd.exe", "/c") if os.name == "nt" else ("/bin/sh", "-c")


class ProcessStart(NamedTuple):
    """What a process is started with."""

    words: list[Name]
    """The program, then its arguments."""
    cwd: Name | None = None
    env: _Environment | None = None


def wrappers() -> dict[tuple[ModuleType, str], Wrapper]:
    found: dict[tuple[ModuleType, str], Wrapper] = {
        # These two are for event loops that are not built on `BaseEventLoop`.
        (asyncio, "create_subprocess_exec"): _awaited(_exec),
        (asyncio, "create_subprocess_shell"): _awaited(_shell),
    }
    for names, wrapper in (
        ("system", _judged(lambda command: ProcessStart([*_SHELL, command]))),
        ("execv execve posix_spawn posix_spawnp", _judged(_vector)),
        ("execvp execvpe", _judged(lambda file, args, env=None: _vector(file, args, env))),
        ("spawnv spawnve spawnvp spawnvpe", _judged(lambda mode, file, args, env=None: _vector(file, args, env))),
        ("fork forkpty", _fork),
    ):
        found |= {(os, name): wrapper for name in names.split()}
    return found


def install(patches: Patches) -> None:
    patches.wrap(subprocess.Popen, "__init__", _popen)
    # gevent may monkey-patch later, which replaces `subprocess.Popen` with its own class.
    patches.when_imported("gevent.subprocess", lambda module: patches.wrap(module.Popen, "__init__", _popen))
    # Judged before they reach `Popen`, where a wait for the verdict would hold up the event loop.
    patches.wrap(asyncio.BaseEventLoop, "subprocess_exec", _awaited(_on_loop(_exec)))
    patches.wrap(asyncio.BaseEventLoop, "subprocess_shell", _awaited(_on_loop(_shell)))
    starting = _judged(lambda self: ProcessStart([sys.executable, "<multiprocessing>"]))
    patches.when_imported("multiprocessing.process", lambda module: patches.wrap(module.BaseProcess, "start", starting))


def _operation(activities: list[Row], process: ProcessStart) -> Operation:
    program, *args = map(os.fsdecode, process.words)
    variables = os.environ if process.env is None else process.env
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    sent = process_fields(program, args, os.fsdecode(os.curdir if process.cwd is None else process.cwd), env)
    return Operation(activities, "process", f"run {as_text(os.path.basename(program))}", module="subprocess", **sent)


def _judged(describe: Callable[..., ProcessStart]) -> Wrapper:
    def wrapper(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not (activities := activities_for("process")):
                return original(*args, **kwargs)
            with _operation(activities, describe(*args, **kwargs)):
                return original(*args, **kwargs)

        return call

    return wrapper


def _awaited(describe: Callable[..., ProcessStart]) -> Wrapper:
    def wrapper(original: Function) -> Function:
        async def call(*args: Any, **kwargs: Any) -> Any:
            if not (activities := activities_for("process")):
                return await original(*args, **kwargs)
            async with _operation(activities, describe(*args, **kwargs)):
                return await original(*args, **kwargs)

        return call

    return wrapper


def _vector(path: Name, argv: Sequence[Name], env: _Environment | None = None, **_: object) -> ProcessStart:
    return ProcessStart([path, *argv[1:]], env=env)


def _exec(
    program: Name,
    *args: Name,
    executable: Name | None = None,
    cwd: Name | None = None,
    env: _Environment | None = None,
    **_: object,
) -> ProcessStart:
    return ProcessStart([executable or program, *args], cwd, env)


def _shell(cmd: Name, *args: Name, **options: Any) -> ProcessStart:
    return _exec(*_SHELL, cmd, *args, **options)


def _on_loop(describe: Callable[..., ProcessStart]) -> Callable[..., ProcessStart]:
    return lambda self, protocol_factory, *args, **kwargs: describe(*args, **kwargs)


def _popen(original: Function) -> Function:
    positional = (
        "bufsize",
        "executable",
        "stdin",
        "stdout",
        "stderr",
        "preexec_fn",
        "close_fds",
        "shell",
        "cwd",
        "env",
    )

    def start(self: object, args: Any, *rest: Any, **kwargs: Any) -> None:
        if not (activities := activities_for("process")):
            original(self, args, *rest, **kwargs)
            return
        single = isinstance(args, str | bytes | os.PathLike)
        # A copy, so that what runs is what was judged, also after a wait for approval.
        words = [args] if single else list(args)
        options = dict(zip(positional, rest, strict=False)) | kwargs
        describe = _shell if options.get("shell") else _exec
        with _operation(activities, describe(*words, **options)):
            original(self, args if single else words, *rest, **kwargs)

    return start


def _fork(original: Function) -> Function:
    def fork() -> object:
        with contextlib.ExitStack() as span:
            if activities := activities_for("process"):
                span.enter_context(_operation(activities, ProcessStart([sys.executable, "<fork>"])))
            result = original()
            if (result[0] if isinstance(result, tuple) else result) == 0:
                # The run and its record belong to the parent. The child must not write to a copy of them.
                span.pop_all()
                current_frame.set(None)
            return result

    return fork
