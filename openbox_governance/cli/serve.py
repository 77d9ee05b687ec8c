"""`openbox-governance serve`."""

from typing import Annotated

import typer

from ..defaults import DEFAULT_POLICY
from .arguments import DEFAULT_STORE, StoreAddress


def serve(
    policy: Annotated[str, typer.Option(help="The policy file. A change takes effect at once.")] = DEFAULT_POLICY,
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8787,
    host: Annotated[str, typer.Option(help="Anything but loopback needs TLS in front of it.")] = "127.0.0.1",
    store: StoreAddress = DEFAULT_STORE,
) -> None:
    """Serve verdicts to agents, and the console to people."""
    import uvicorn

    from ..engine import Engine, LivePolicy
    from ..server import create_app
    from ..store import open_store

    live = LivePolicy(policy)
    with open_store(store) as opened:
        uvicorn.run(create_app(Engine(live, opened)), host=host, port=port, access_log=False, server_header=False)
