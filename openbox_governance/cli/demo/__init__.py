"""`openbox-governance demo`."""

from typing import Annotated

import typer
from openbox_core.errors import OpenBoxConfigError

from ..serve import require_server_extra


def demo(
    store: Annotated[str | None, typer.Option(help="Keep the record here. By default it is thrown away.")] = None,
    console: Annotated[bool, typer.Option("--console", help="Open the console in a browser, on sample runs.")] = False,
) -> None:
    """Watch a policy govern a small agent. No key or network is needed."""
    if console:
        if store is not None:
            raise OpenBoxConfigError("--console makes keys that anyone here can use, so it takes no --store.")
        require_server_extra("demo --console")
        from .console import open_console

        return open_console()
    import asyncio

    from .show import show

    return asyncio.run(show(store))
