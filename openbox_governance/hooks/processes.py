"""Hooks on starting a process. What the process then does is out of sight."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from ..operations.local import process_effects
from ..operations.shell import Effects
from ..run.activity import Activity
from ..run.context import current_frame
from ..run.operation import Operation, activities_for
from .credentials import without_credentials
from .functions import Wrapper
from .patches import Patches
from .paths import as_text, resolve

_SHELL = ("cmd.exe", "/c") if os.name == "nt" else ("/bin/sh", "-c")


class Command(NamedTuple):
    words: list[Any]
    """The program, then its arguments."""
    cwd: Any = None
    env: Mapping[Any, Any] | None = None


def wrappers() -> dict[tuple[ModuleType, str], Wrapper]:
    found: dict[tuple[ModuleType, str], Wrapper] = {
        # These two are for event loops that are not built on `BaseEventLoop`.
        (asyncio, "create_subprocess_exec"): _awaited(_exec),
        (asyncio, "create_subprocess_shell"): _awaited(_shell),
    }
    for names, wrapper in (
        ("system", _judged(lambda command: Command([*_SHELL, command]))),
        ("execv execve posix_spawn posix_spawnp", _judged(_vector)),
        ("execvp execvpe", _judged(lambda file, args, env=None: _vector(file, args, env))),
        ("spawnv spawnve spawnvp spawnvpe", _judged(lambda mode, file, args, env=None: _vector(file, args, env))),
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
    starting = _judged(lambda self: Command([sys.executable, "<multiprocessing>"]))
    patches.when_imported("multiprocessing.process", lambda module: patches.wrap(module.BaseProcess, "start", starting))


def _operation(activities: list[Activity], command: Command) -> Operation:
    program, *args = map(os.fsdecode, command.words)
    real = {"function": program, "args": args, **_surroundings(command)}
    effects = process_effects(real)

    def is_same_work(words: list[str]) -> bool:
        return words == args or _outline(process_effects(real | {"args": words})) == _outline(effects)

    public, is_whole = without_credentials(args, is_same_work)
    texts = [as_text(word) for word in public]
    sent = real | {"function": as_text(program), "args": texts}
    # The rules are told when they do not see the script as the shell will.
    if not is_whole:
        sent["args_incomplete"] = "credential"
    elif texts != public and not is_same_work(texts):
        sent["args_incomplete"] = "encoding"
    paths = {path: resolve(path) for _, path in effects.files if path and "\0" not in path}
    if resolved := [[as_text(path), as_text(target)] for path, target in paths.items() if target != path]:
        sent["resolved_paths"] = resolved
    sent |= {name: as_text(sent[name]) for name in ("cwd", "logical_cwd") if name in sent}
    return Operation(activities, "process", f"run {as_text(os.path.basename(program))}", module="subprocess", **sent)


def _surroundings(command: Command) -> dict[str, Any]:
    """What a shell needs to find a relative path. The engine may be on another machine."""
    env = os.environ if command.env is None else command.env
    variables = {os.fsdecode(name): value for name, value in env.items() if os.fsdecode(name) in ("PWD", "CDPATH")}
    fields: dict[str, Any] = {"has_cdpath": True} if variables.get("CDPATH") else {}
    with contextlib.suppress(OSError):  # the current directory may be gone
        fields["cwd"] = resolve(os.curdir if command.cwd is None else command.cwd)
        # A shell goes by this name for its directory, so `cd ..` may leave through a link.
        if (named := os.fsdecode(variables.get("PWD", ""))) != fields["cwd"] and os.path.samefile(named, fields["cwd"]):
            fields["logical_cwd"] = named
    return fields


def _outline(effects: Effects) -> object:
    """What is judged, apart from the text of the arguments."""
    commands = [(program and as_text(program), args and len(args)) for program, args in effects.commands]
    return commands, [(operation, path and as_text(path)) for operation, path in effects.files]


def _judged(describe: Callable[..., Command]) -> Wrapper:
    def wrapper(original: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not (activities := activities_for("process")):
                return original(*args, **kwargs)
            with _operation(activities, describe(*args, **kwargs)):
                return original(*args, **kwargs)

        return call

    return wrapper


def _awaited(describe: Callable[..., Command]) -> Wrapper:
    def wrapper(original: Any) -> Any:
        async def call(*args: Any, **kwargs: Any) -> Any:
            if not (activities := activities_for("process")):
                return await original(*args, **kwargs)
            async with _operation(activities, describe(*args, **kwargs)):
                return await original(*args, **kwargs)

        return call

    return wrapper


def _vector(path: Any, argv: Any, env: Any = None, **_: Any) -> Command:
    return Command([path, *argv[1:]], env=env)


def _exec(program: Any, *args: Any, executable: Any = None, cwd: Any = None, env: Any = None, **_: Any) -> Command:
    return Command([executable or program, *args], cwd, env)


def _shell(cmd: Any, *args: Any, **options: Any) -> Command:
    return _exec(*_SHELL, cmd, *args, **options)


def _on_loop(describe: Callable[..., Command]) -> Callable[..., Command]:
    return lambda self, protocol_factory, *args, **kwargs: describe(*args, **kwargs)


def _popen(original: Any) -> Any:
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

    def start(self: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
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


def _fork(original: Any) -> Any:
    def fork() -> Any:
        with contextlib.ExitStack() as span:
            if activities := activities_for("process"):
                span.enter_context(_operation(activities, Command([sys.executable, "<fork>"])))
            result = original()
            if (result[0] if isinstance(result, tuple) else result) == 0:
                # The run and its record belong to the parent. The child must not write to a copy of them.
                span.pop_all()
                current_frame.set(None)
            return result

    return fork
