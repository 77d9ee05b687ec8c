"""Checks of a runtime's version, and of the model that its settings name."""

from collections.abc import Mapping
from importlib import metadata

from openbox_core.errors import OpenBoxConfigError
from packaging.version import InvalidVersion, Version

from ...installing import extra_command, install_command


class UnsupportedRuntime(OpenBoxConfigError, ImportError):
    """The runtime is not installed, or not in a version that its adapter was written for."""


def require(distribution: str, oldest: str, below: str, *, extra: str | None = None, source: str | None = None) -> None:
    """Raise unless the runtime is installed in this range. An untried version could run tools past the gate.

    Call it before importing the runtime. `extra` is the extra of our package that installs it, if there is one.
    `source` is what to give pip for a runtime that is not published.
    """
    try:
        found = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        problem = "it is not installed"
    else:
        if _is_between(found, oldest, below):
            return
        problem = f"{found} is installed"
    command = extra_command(extra) if extra else install_command(source or f"{distribution}=={oldest}")
    raise UnsupportedRuntime(
        f"This adapter needs {distribution} {oldest} or later, below {below}, and {problem}. Run: {command}"
    )


def _is_between(found: str, oldest: str, below: str) -> bool:
    """A pre-release, or a local build, counts as the release that it is named for."""
    try:
        return Version(oldest) <= Version(Version(found).base_version) < Version(below)
    except InvalidVersion:
        return False


def overriding_model(settings: Mapping[str, object]) -> str | None:
    """The model that a request's settings name in place of their client's own. `extra_body` takes precedence."""
    body = settings.get("extra_body")
    names = (body.get("model") if isinstance(body, Mapping) else None, settings.get("model"))
    return next((name for name in names if isinstance(name, str)), None)
