"""`openbox-governance hook install` and `uninstall`. An event goes to `coding_agents.command`, which starts faster."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer
from openbox_core.errors import OpenBoxConfigError

from ..defaults import DEFAULT_POLICY, DEFAULT_STORE, HOOK_PATH
from ..plain_text import visible
from ..protocol.values import JsonObject
from .agent_settings import SettingsFile

app = typer.Typer(
    help="""Govern a coding agent through its hooks.

    The agent runs this for each event, which it sends on standard input:

    \b
    hook --format claude-code|codex|gemini [--policy FILE] [--store PATH]
         [--api-url URL] [--timeout SECONDS] [--context K=V] [--always-queue]
    """,
    no_args_is_help=True,
    rich_markup_mode=None,
)


@dataclass(frozen=True)
class _Agent:
    """Where an agent keeps a project's hooks, the events that can refuse, and those that only report an ending."""

    file: str
    gates: tuple[str, ...]
    endings: tuple[str, ...]
    next_step: str
    ticks_a_second: int = 1


_TOOL_GATES = ("UserPromptSubmit", "PreToolUse", "PostToolUse")
_AGENTS = {
    "claude-code": _Agent(
        ".claude/settings.json",
        (*_TOOL_GATES, "PostToolUseFailure"),
        ("Stop", "SessionEnd"),
        "Start Claude Code in that folder. Started in a folder below it, it is not governed.",
    ),
    "codex": _Agent(
        ".codex/hooks.json",
        _TOOL_GATES,
        ("Stop",),
        "Codex skips them until you trust the project, and then the hooks with /hooks.",
    ),
    "gemini": _Agent(
        ".gemini/settings.json",
        ("BeforeAgent", "BeforeTool", "AfterTool"),
        ("AfterAgent", "SessionEnd"),
        "Start Gemini CLI in that folder, and trust the folder if it asks.",
        ticks_a_second=1000,
    ),
}
_LOCAL_FILE = ".claude/settings.local.json"
_NO_ATTACHMENTS = "CLAUDE_CODE_DISABLE_ATTACHMENTS"
_ENDING_SECONDS = 30
_OUR_COMMAND = re.compile(r"""(^|[\s/])openbox[-_]governance['"]? hook .*--format""")

_Format = Annotated[Literal["claude-code", "codex", "gemini"], typer.Option("--format", help="Which agent.")]
_Project = Annotated[Path, typer.Argument(metavar="[DIR]", exists=True, file_okay=False, help="The project's folder.")]


@app.command()
def install(
    agent: _Format,
    project: _Project = Path(),
    policy: Annotated[Path | None, typer.Option(help="The policy file. By default DIR/openbox.yaml.")] = None,
    store: Annotated[str | None, typer.Option(envvar="OPENBOX_STORE", help="By default in DIR/.openbox.")] = None,
    api_url: Annotated[str | None, typer.Option(help="Ask this server, with the key in OPENBOX_API_KEY.")] = None,
    http: Annotated[bool, typer.Option("--http", help="Have Claude Code post to --api-url itself.")] = False,
    timeout: Annotated[int, typer.Option(min=10, max=3600, help="Seconds that a hook may take or wait.")] = 600,
    always_queue: Annotated[bool, typer.Option("--always-queue", help="Never ask in the agent's own prompt.")] = False,
    local: Annotated[bool, typer.Option("--local", help=f"Write {_LOCAL_FILE}, which is not shared.")] = False,
    only_print: Annotated[bool, typer.Option("--print", help="Print the hooks, and change nothing.")] = False,
) -> None:
    """Add our hooks to a project's settings, and keep what is there."""
    project = project.resolve()
    if (http or local) and agent != "claude-code":
        raise typer.BadParameter("only Claude Code has this.", param_hint="--http" if http else "--local")
    if api_url and policy:
        raise typer.BadParameter("the server at --api-url has the policy. Give one of the two.", param_hint="--policy")
    if http and not api_url:
        raise typer.BadParameter("give the server's address in --api-url.", param_hint="--http")
    source = ["--api-url", _server(api_url)] if api_url else ["--policy", _policy(policy or project / DEFAULT_POLICY)]
    if http:
        handlers = _handlers(agent, timeout, url=source[1])
    else:
        flags = [*source, "--store", _store(store or str(project / DEFAULT_STORE)), *["--always-queue"] * always_queue]
        handlers = _handlers(agent, timeout, flags=flags)
    if only_print:
        typer.echo(json.dumps({"hooks": {event: [{"hooks": [each]}] for event, each in handlers.items()}}, indent=2))
        return
    # Claude Code runs the hooks of both its files, and each call would be counted twice.
    file, *others = sorted(_files(agent, project), key=lambda each: each.path.match(_LOCAL_FILE) != local)
    has_changed = file.set_handlers(handlers, _is_ours)
    typer.echo(visible(f"Wrote the hooks to {file.path}" if has_changed else f"{file.path} has the hooks already."))
    _remove(others)
    if any(map(_has_hooks_off, (file, *others))):
        typer.echo(
            "This project's settings switch all hooks off, so nothing is governed until you undo that.", err=True
        )
        raise typer.Exit(1)
    if api_url:
        typer.echo("Set OPENBOX_API_KEY to an agent's key where the agent runs. Without it, every prompt is refused.")
    typer.echo(_AGENTS[agent].next_step)
    if agent == "claude-code":
        for warning in _unseen_by_hooks([each.settings for each in (file, *others)]):
            typer.echo(f"Warning: {warning}", err=True)


@app.command()
def uninstall(
    project: _Project = Path(),
    agent: Annotated[
        Literal["claude-code", "codex", "gemini"] | None, typer.Option("--format", help="Only this agent's.")
    ] = None,
) -> None:
    """Take our hooks out of a project's settings, and keep the rest."""
    if not _remove([file for name in ([agent] if agent else _AGENTS) for file in _files(name, project.resolve())]):
        typer.echo(visible(f"{project.resolve()} has none of our hooks."))


def _handlers(agent: str, timeout: int, url: str = "", flags: list[str] | None = None) -> dict[str, JsonObject]:
    known, handlers = _AGENTS[agent], {}
    for event in (*known.gates, *known.endings):
        is_gate = event in known.gates
        seconds = timeout if is_gate else min(timeout, _ENDING_SECONDS)
        handler = _http_handler(url, seconds) if url else _command_handler(agent, flags or [], seconds, is_gate)
        handler["timeout"] = seconds * known.ticks_a_second
        if is_gate and agent == "claude-code":
            handler["onFailure"] = "block"
        handlers[event] = handler
    return handlers


def _command_handler(agent: str, flags: list[str], seconds: int, is_gate: bool) -> JsonObject:
    # Without -P, a module in the agent's working directory would be imported in place of ours.
    words = [sys.executable, "-P", "-m", "openbox_governance", "hook", "--format", agent, *flags]
    # Each agent refuses on status 2 and goes on after any other, such as 127 when this Python has been removed.
    # At the end of a turn, status 2 would instead make it work on for ever.
    command = f"{shlex.join(words)} --timeout {seconds} || exit {2 if is_gate else 1}"
    return {"type": "command", "command": command}


def _http_handler(url: str, seconds: int) -> JsonObject:
    return {
        "type": "http",
        "url": f"{url}{HOOK_PATH}?timeout={seconds}",
        "headers": {"Authorization": "Bearer $OPENBOX_API_KEY"},
        "allowedEnvVars": ["OPENBOX_API_KEY"],
    }


def _is_ours(handler: JsonObject) -> bool:
    url = str(handler.get("url")).partition("?")[0]
    return url.endswith(HOOK_PATH) or bool(_OUR_COMMAND.search(str(handler.get("command"))))


def _files(agent: str, project: Path) -> list[SettingsFile]:
    names = [_AGENTS[agent].file, *[_LOCAL_FILE] * (agent == "claude-code")]
    return [SettingsFile(project / name) for name in names]


def _remove(files: list[SettingsFile]) -> bool:
    changed = [file for file in files if file.set_handlers({}, _is_ours)]
    for file in changed:
        typer.echo(visible(f"Took the hooks out of {file.path}"))
    return bool(changed)


def _has_hooks_off(file: SettingsFile) -> bool:
    gemini = file.settings.get("hooksConfig")
    return file.settings.get("disableAllHooks") is True or (isinstance(gemini, dict) and gemini.get("enabled") is False)


def _unseen_by_hooks(settings: list[JsonObject]) -> Iterator[str]:
    """What Claude Code does with no hook, unless its settings forbid it. Each setting costs it a feature."""
    if not any(isinstance(env := each.get("env"), dict) and env.get(_NO_ATTACHMENTS) for each in settings):
        yield (
            "Claude Code sends @file and the changed lines of a file to the model unmasked, with no hook. "
            f'To stop that, add "env": {{"{_NO_ATTACHMENTS}": "1"}} to the settings.'
        )
    if not any(each.get("disableSkillShellExecution") is True for each in settings):
        yield (
            "Some commands in Claude Code's skills run with no hook, so they are not judged. "
            'To stop that, add "disableSkillShellExecution": true to the settings.'
        )


def _policy(path: Path) -> str:
    """A policy that does not load would refuse every prompt, so it is loaded now."""
    from ..engine import LivePolicy

    if not path.exists():
        raise OpenBoxConfigError(
            f"There is no {path}. Write one with `openbox-governance init --starter coding` in the project, "
            "or give --policy, or --api-url for a policy server."
        )
    LivePolicy(str(path))
    return os.path.abspath(path)


def _store(address: str) -> str:
    if address == ":memory:":
        raise typer.BadParameter("each hook is a new process, so it needs a file or a URL.", param_hint="--store")
    if "://" not in address:
        return os.path.abspath(os.path.expanduser(address))
    if re.search(r"://[^/@]*:[^@]*@|password=", address):
        raise typer.BadParameter("its password would be in the settings. Use PGPASSWORD.", param_hint="--store")
    return address


def _server(url: str) -> str:
    from ..options import server_address

    try:
        return server_address(url.strip()).rstrip("/")
    except ValueError as fault:
        said = str(fault).replace('as "api_key"', "in OPENBOX_API_KEY")
        raise typer.BadParameter(f"{said}.", param_hint="--api-url") from None
