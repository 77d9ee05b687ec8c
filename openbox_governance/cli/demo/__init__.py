"""`openbox-governance demo`."""

from typing import Annotated

import typer


def demo(
    store: Annotated[str | None, typer.Option(help="Keep the record here. By default it is thrown away.")] = None,
) -> None:
    """Watch a policy govern a small agent. No key or network is needed."""
    import asyncio

    from .show import show

    asyncio.run(show(store))
