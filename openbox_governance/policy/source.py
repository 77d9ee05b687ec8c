"""Get a policy's text from a file or a mapping."""

import json
import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path

import yaml

from .document import MAX_DEPTH, MAX_NODES
from .errors import Location, PolicyError, did_you_mean

MAX_BYTES = 5 * 1024 * 1024
MAPPING_NAME = "<policy mapping>"


def read_source(source: str | os.PathLike[str] | Mapping[str, object]) -> tuple[str, str]:
    """Return the name to show in messages, and the text."""
    if isinstance(source, Mapping):
        name, data = MAPPING_NAME, _dump(source)
    elif isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        data = _read(name)
    else:
        raise PolicyError(f"A policy is a path or a mapping, not {type(source).__name__}.")
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{name}: the policy is over 5 MB. Use globs or lists to shorten it.")
    return name, _decode(name, data).replace("\r\n", "\n").replace("\r", "\n")


def _read(name: str) -> bytes:
    if "\n" in name or "\0" in name:
        raise PolicyError("A policy is a path or a mapping, not YAML text. Save the text to a file.")
    try:
        with open(name, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        path = Path(name)
        hint = did_you_mean(path.name, (other.name for other in path.parent.glob("*.y*ml")))
        hint = hint or f"Create {path.absolute()}, or pass another path."
        raise PolicyError(f"{name}: there is no such policy file. {hint}") from None
    except OSError as error:
        raise PolicyError(f"{name}: the policy file cannot be read: {error.strerror}.") from None


def _decode(name: str, data: bytes) -> str:
    encoding = json.detect_encoding(data)  # YAML and JSON tell UTF-8, UTF-16 and UTF-32 apart in the same way.
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise Location(name, line).error(f"this is not {error.encoding.upper()}. Save the file as UTF-8.") from None


def _dump(policy: Mapping[str, object]) -> bytes:
    nodes = count()

    def plain(value: object, depth: int) -> object:
        if depth > MAX_DEPTH or next(nodes) > MAX_NODES:
            raise PolicyError(f"{MAPPING_NAME}: the policy is too large, too deep, or contains itself.")
        if isinstance(value, Mapping):
            return {plain(str(key), depth): plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, depth + 1) for item in value]
        if isinstance(value, str):
            return str.__str__(value)  # The dumper refuses subclasses, such as an enum's members.
        if value is None or type(value) in (bool, int, float):
            return value
        raise PolicyError(
            f"{MAPPING_NAME}: a policy cannot hold a {type(value).__name__}. Use text, lists and mappings."
        )

    return yaml.safe_dump(plain(policy, 0), sort_keys=False, allow_unicode=True, width=10**6).encode()
