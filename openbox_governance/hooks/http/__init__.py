"""Hooks on HTTP clients, each at the layer that sees every redirect and has not yet connected.

The HTTP instrumentation of `openbox_core` is not used: it wraps a client's `send`, above the redirects.
"""

from functools import partial

from ..patches import Patches
from . import aiohttp, http_client, httpcore, sockets, urllib3


def install(patches: Patches) -> None:
    sockets.install(patches)
    for module, hook in (
        ("httpcore", httpcore.install),
        ("httpcore2", httpcore.install),
        ("urllib3.connectionpool", urllib3.install),
        ("http.client", http_client.install),
        ("aiohttp", aiohttp.install),
    ):
        patches.when_imported(module, partial(hook, patches))
