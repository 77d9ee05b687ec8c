"""A first policy. Each file in `starters/` is one, under its name."""

import os
import re
from pathlib import Path

from openbox_core.errors import OpenBoxConfigError

from ..defaults import DEFAULT_STORE
from ..operations.spans import as_text
from ..policy.errors import quote, way_out

_STARTERS = Path(__file__).with_name("starters")
_SCHEMA = Path(__file__).parent.parent / "policy" / "schema.json"
_SCHEMA_COPY = "openbox.schema.json"


def starter_names() -> list[str]:
    return sorted(path.stem for path in _STARTERS.glob("*.yaml"))


def write_starter(name: str, file: Path, *, force: bool = False) -> list[Path]:
    """Write the policy, its schema and what keeps the store out of git. Returns the files written."""
    if name not in starter_names():
        raise OpenBoxConfigError(f"There is no starter {quote(name)}. {way_out(name, starter_names())}")
    # A copy, because a path into this installation would be wrong on everyone else's machine.
    schema = file.parent / _SCHEMA_COPY
    text = _for_project((_STARTERS / f"{name}.yaml").read_text(encoding="utf-8"), Path.cwd(), file)
    write_policy(file, f"# yaml-language-server: $schema={_SCHEMA_COPY}\n{text}", force=force)
    written = [file]
    # A folder that ignores itself needs no change to the project's own .gitignore.
    ignore = Path(DEFAULT_STORE).with_name(".gitignore")
    try:
        ignore.parent.mkdir(mode=0o700, exist_ok=True)
        for path, content in ((schema, _SCHEMA.read_bytes()), (ignore, b"*\n")):
            if force or not os.path.lexists(path):
                path.write_bytes(content)
                written.append(path)
    except OSError as error:
        raise _unwritable(error.filename, error) from None
    return written


def _for_project(text: str, folder: Path, policy: Path) -> str:
    """A starter has `/workspace` for the project's folder, at the start of a text in double quotes or of a pattern."""

    def filled_in(found: re.Match[str]) -> str:
        path = as_text(os.path.realpath(policy if found[2] else folder)).rstrip(os.sep)
        return found[1] + (_escaped(path) if found[1] == '"' else _as_pattern(path))

    return re.sub(r'(["^])/workspace(/openbox(?:\.|\[\.\])yaml)?', filled_in, text)


def _as_pattern(text: str) -> str:
    """A regular expression for just this text, which YAML reads without quotes."""
    return re.sub(r"[^\w/-]", lambda found: "[.]" if found[0] == "." else f"\\x{{{ord(found[0]):x}}}", text)


def _escaped(text: str) -> str:
    """In escapes that YAML and CEL both read between double quotes."""
    return re.sub(r"[^\w /.@+-]", lambda found: f"\\U{ord(found[0]):08x}", text)


def write_policy(file: Path, text: str, *, force: bool) -> None:
    try:
        with open(file, "w" if force else "x", encoding="utf-8", newline="\n") as out:
            out.write(text)
    except FileExistsError:
        raise OpenBoxConfigError(f"{file} already exists. Name another file, or pass --force to replace it.") from None
    except OSError as error:
        raise _unwritable(file, error) from None


def _unwritable(file: object, error: OSError) -> OpenBoxConfigError:
    return OpenBoxConfigError(f"{file} cannot be written: {error.strerror}. Check the folder and its permissions.")
