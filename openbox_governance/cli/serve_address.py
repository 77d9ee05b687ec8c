"""Where `serve` listens, and the address by which people reach it."""

import socket
from typing import Annotated

import typer
from openbox_core.errors import OpenBoxConfigError

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]
Host = Annotated[str, typer.Option(help="Anything but loopback needs TLS, here or in a proxy.")]
PublicUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Where people reach the console, for links and for signing in.")
]


def read_public_url(text: str | None) -> str | None:
    """A scheme, a host and a port. A mistaken one is not quoted, since it may hold a password."""
    if text is None:
        return None
    from ..protocol.urls import web_address

    if (url := web_address(text.strip())) is None:
        raise OpenBoxConfigError("--public-url is not a web address. Give one such as https://openbox.example.com")
    if url.userinfo or url.raw_path != b"/" or url.fragment:
        raise OpenBoxConfigError(
            "--public-url takes only a scheme, a host and a port, because the console cannot live under a path. "
            "Give one such as https://openbox.example.com"
        )
    return f"{url.scheme}://{url.netloc.decode()}".removesuffix(":443" if url.scheme == "https" else ":80")


def listen(host: str, port: int) -> socket.socket:
    """Bound here, so that the address we print is the real one and already takes connections."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as fault:
        raise OpenBoxConfigError(f"Cannot listen on {host}:{port}: {fault}. Give another --host or --port.") from None
    # asyncio turns Nagle's delay off only on a socket that names TCP as its protocol.
    return socket.socket(family, kind, protocol, bound.detach())
