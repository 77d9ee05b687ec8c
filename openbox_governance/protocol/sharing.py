"""How an agent that decides locally fetches its policy from our server, with the stops and freezes that concern it."""

from collections.abc import Iterable
from dataclasses import dataclass

from .values import JsonObject

SHARED_POLICY_PATH = "/api/v1/policy/shared"


@dataclass(frozen=True, slots=True)
class SharedFreeze:
    """As much of a freeze as an agent may know. `context` has the names that it selects by, without their values."""

    id: str
    tool: str | None
    context: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class SharedPolicy:
    """`base` and `own` are the texts of the files. Both are None if the agent holds `digest` already."""

    # Of the server's package.
    version: str
    identity: str
    digest: str
    base: str | None
    own: str | None
    freezes: tuple[SharedFreeze, ...]
    # Those of the runs that it asked about which are halted or closed.
    stopped: tuple[str, ...]


def shared_policy_request(digest: str | None, run_ids: Iterable[str]) -> JsonObject:
    return {"digest": digest, "run_ids": list(run_ids)}


def read_shared_policy(raw: JsonObject) -> SharedPolicy:
    """Raises `LookupError` or `TypeError`. Nothing has a default, or a missing list would mean no freezes."""
    freezes = (
        SharedFreeze(_text(each["id"]), _text_or_none(each["tool"]), tuple(map(_text, _list(each["context"]))))
        for each in _list(raw["freezes"])
    )
    return SharedPolicy(
        _text(raw["version"]),
        _text(raw["identity"]),
        _text(raw["digest"]),
        _text_or_none(raw["base"]),
        _text_or_none(raw["own"]),
        tuple(freezes),
        tuple(map(_text, _list(raw["stopped"]))),
    )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("it is not text")
    return value


def _text_or_none(value: object) -> str | None:
    return None if value is None else _text(value)


def _list(value: object) -> list[JsonObject]:
    if not isinstance(value, list):
        raise TypeError("it is not a list")
    return value
