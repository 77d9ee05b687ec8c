"""Reading a PostgreSQL URL without ever showing its password."""

import contextlib
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from .database import StoreError


def read_url(url: str) -> dict[str, Any]:
    with contextlib.suppress(psycopg.Error, UnicodeError):  # the message may quote the password
        settings = conninfo_to_dict(url)
        # A bare @ or / in a password moves a part of it into the fields that messages show.
        shown = f"{settings.get('host')}{settings.get('dbname')}"
        if "@" not in shown and re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
            return settings
    raise StoreError(
        "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with the password percent-encoded."
    )
