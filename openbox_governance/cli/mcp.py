"""`openbox-governance mcp`."""

from typing import Annotated

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .common import StoreAddress


def mcp(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="What starts the MCP server.")],
    policy: Annotated[str | None, typer.Option(help="The policy file. Without it, OPENBOX_API_URL is used.")] = None,
    store: StoreAddress = DEFAULT_STORE,
    context: Annotated[list[str] | None, typer.Option(metavar="K=V", help="Text for the policy's `context`.")] = None,
) -> None:
    """Govern an MCP server's tool calls, as a proxy on standard input and output."""
    values = dict(map(_pair, context or ()))

    import asyncio

    from ..errors import Refusal
    from ..governance import Governance
    from ..runtimes.mcp import ServerEnded, serve_stdio

    # The tools run in the child, so hooks here would see only the proxy's own work.
    governance = Governance(policy=policy, store=store, on_tool_block="tell_model", instrument=False)
    try:
        with governance, governance.context(**values):
            signal = asyncio.run(serve_stdio(governance, command))
    except (Refusal, ServerEnded) as ending:
        typer.echo(visible(str(ending)), err=True)
        raise typer.Exit(1) from None
    raise typer.Exit(128 + signal if signal else 0)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise typer.BadParameter("give NAME=VALUE, such as team=billing", param_hint="--context")
    return name, value
