"""The statements that SQLAlchemy sends to set up and test a connection, which no rule should have to allow.

Both the text and the sender must be SQLAlchemy's. The same text from a tool or an event listener is judged.
"""

import re
import sys
from collections.abc import Iterator
from types import FrameType

_LEVEL = r"ISOLATION LEVEL (?:READ (?:UN)?COMMITTED|REPEATABLE READ|SERIALIZABLE)"
_TEXTS = re.compile(
    rf"""; | show\ (?:standard_conforming_strings|transaction\ isolation\ level) | SHOW\ VARIABLES\ LIKE\ '\w+'
    | SET\ NAMES\ \w+ | PRAGMA\ read_uncommitted\ =\ [01] | SET\ SESSION\ TRANSACTION\ (?-x:{_LEVEL})
    | (?-x:BEGIN(?: {_LEVEL})?(?: READ ONLY)?(?: DEFERRABLE)?;) | COMMIT;?""",
    re.VERBOSE,
)
# A dialect's functions that send them. It begins and commits in SQL on asyncpg, where other drivers do so unseen.
_SENDERS = frozenset(
    {"initialize", "on_connect", "do_ping", "get_isolation_level", "set_isolation_level"}
    | {"_start_transaction", "commit"}
)
_DIALECTS = ("sqlalchemy.dialects.", "sqlalchemy.engine.default")
_PLUMBING = frozenset({__name__.partition(".")[0], "sqlalchemy", "asyncpg", "psycopg", "psycopg2", "pymysql"})


def is_housekeeping(statement: str) -> bool:
    if not _TEXTS.fullmatch(statement):
        return False
    for frame in _callers():
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] not in _PLUMBING:
            return False
        if frame.f_code.co_name in _SENDERS and module.startswith(_DIALECTS):
            return True
    return False


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        # Under asyncio, this function awaits the driver on behalf of a greenlet, which holds the real callers.
        if frame.f_code.co_name == "greenlet_spawn":
            frame = getattr(frame.f_locals.get("context"), "gr_frame", None)
        else:
            frame = frame.f_back
