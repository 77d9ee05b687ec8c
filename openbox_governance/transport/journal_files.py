"""The files of the outbox on disk. Each is private to its user, and is there whole or not at all."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from ..protocol.events import GovernanceEvent
from ..protocol.reading import read_event

REFUSED = "refused"
_NAME, _UNFINISHED = "name", ".part"


@dataclass(frozen=True, slots=True)
class Entry:
    """An event's file."""

    folder: str
    name: str
    size: int

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    def read(self) -> GovernanceEvent | None:
        """None if the file is damaged, as after a power cut."""
        try:
            raw = json.loads(Path(self.path).read_bytes())
        except (OSError, ValueError, RecursionError):
            return None
        return read_event(raw) if isinstance(raw, dict) else None


def outbox_beside(store: str) -> Path:
    return Path(f"{os.path.abspath(os.path.expanduser(store))}.outbox")


def process_folders(home: Path) -> list[Path]:
    return [each for each in listed(home) if each.name[0].isdigit()]


def make_private(folder: Path) -> None:
    """`mkdir` gives the mode only to the last folder of a path."""
    if not folder.parent.is_dir():
        make_private(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


def write_whole(path: str, content: bytes, suffix: str = _UNFINISHED) -> None:
    """A process that is killed meanwhile leaves no file under this name."""
    descriptor = os.open(path + suffix, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
        os.rename(path + suffix, path)
    except OSError:
        os.unlink(path + suffix)
        raise
    finally:
        os.close(descriptor)


def listed(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def name_in(home: Path) -> str | None:
    try:
        return str(json.loads((home / _NAME).read_bytes()))
    except (OSError, ValueError):
        return None


def entries_in(folder: str) -> list[Entry]:
    """In order. A write that was cut short is removed, since its action never began."""
    names = sorted(os.listdir(folder))
    for name in names:
        if name.endswith(_UNFINISHED):
            os.unlink(f"{folder}/{name}")
    return [Entry(folder, name, os.path.getsize(f"{folder}/{name}")) for name in names if name.isdigit()]


def write_name(home: Path, name: str) -> None:
    make_private(home)
    write_whole(str(home / _NAME), json.dumps(name).encode(), f".{os.urandom(4).hex()}{_UNFINISHED}")
