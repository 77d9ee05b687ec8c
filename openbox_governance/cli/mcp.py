"""`openbox-governance mcp`."""

import math
import os
from typing import Annotated

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .common import StoreAddress


def mcp(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="What starts the MCP server.")
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(help="A remote server, or set OPENBOX_MCP_URL. Its credential is OPENBOX_MCP_AUTHORIZATION."),
    ] = None,
    listen: Annotated[
        int | None, typer.Option(metavar="PORT", min=0, max=65535, help="Take clients at http://127.0.0.1:PORT/mcp.")
    ] = None,
    answer_within: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="When to tell a client that its call still waits for approval. With --url or --listen it is 45.",
        ),
    ] = None,
    policy: Annotated[str | None, typer.Option(help="The policy file. Without it, OPENBOX_API_URL is used.")] = None,
    store: StoreAddress = DEFAULT_STORE,
    context: Annotated[list[str] | None, typer.Option(metavar="K=V", help="Text for the policy's `context`.")] = None,
) -> None:
    """Govern an MCP server's tool calls, as a proxy on standard input and output or over HTTP."""
    values = dict(map(_pair, context or ()))
    if url is None and not command:
        url = os.environ.get("OPENBOX_MCP_URL") or None
    if bool(command) == (url is not None):
        raise typer.BadParameter("name one MCP server: either --url URL, or its command after --")
    if answer_within is not None and not 0 < answer_within < math.inf:
        raise typer.BadParameter("give a number of seconds above 0", param_hint="--answer-within")

    import asyncio

    from ..errors import Refusal
    from ..governance import Governance
    from ..runtimes.mcp import ServerEnded
    from ..runtimes.mcp.listener import serve_http
    from ..runtimes.mcp.remote import Remote
    from ..runtimes.mcp.stdio import serve_pipes
    from ..runtimes.mcp.tools import ANSWER_SECONDS
    from ..runtimes.mcp.upstream import Command, Proxy

    # Programs that use plain stdio count on a call that waits until it is decided.
    if answer_within is None and (url is not None or listen is not None):
        answer_within = ANSWER_SECONDS
    upstream = Command(command) if command else Remote(url or "", os.environ.get("OPENBOX_MCP_AUTHORIZATION"))
    # The tools run in the server, so hooks here would see only the proxy's own work.
    governance = Governance(policy=policy, store=store, on_tool_block="tell_model", instrument=False)
    proxy = Proxy(governance, upstream, answer_within)
    try:
        with governance, governance.context(**values):
            signal = asyncio.run(serve_pipes(proxy) if listen is None else serve_http(proxy, listen, _announce))
    except (Refusal, ServerEnded) as ending:
        typer.echo(visible(str(ending)), err=True)
        raise typer.Exit(1) from None
    raise typer.Exit(128 + signal if signal else 0)


def _announce(url: str) -> None:
    typer.echo(f"Listening on {url}", err=True)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise typer.BadParameter("give NAME=VALUE, such as team=billing", param_hint="--context")
    return name, value
