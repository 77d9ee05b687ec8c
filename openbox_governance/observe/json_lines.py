"""A listener that keeps a log."""

import json
import os
import stat

from .events import Event


class JsonLinesLog:
    """Appends each event to a file as one line of JSON. Only the file's owner can read it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        self._append(b"")  # a wrong path raises here, where the caller sees it
        if stat.S_ISREG(os.stat(self.path).st_mode):
            os.chmod(self.path, 0o600)

    def __call__(self, event: Event) -> None:
        self._append(json.dumps({"type": type(event).__name__, **vars(event)}, default=dict).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        # Opened for each line, so that the file can be rotated, and shared between processes.
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(line)
