"""What every adapter says about its runtime: what it cannot serve, and what has failed."""

import re
from collections.abc import Mapping
from importlib import metadata

from openbox_core.errors import OpenBoxConfigError

from ..governance import Governance


class UnsupportedRuntime(OpenBoxConfigError, ImportError):
    """The runtime is not installed, or not in a version that its adapter was written for."""


class ToolFailed(Exception):
    """For the record of a call whose runtime hands its error back as a result."""


def require(distribution: str, oldest: str, below: str, install: str) -> None:
    """Call this before importing the runtime. An untried version could run tools past the gate."""
    wanted = f"This adapter needs {distribution} {oldest} or later, below {below}"
    try:
        found = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        raise UnsupportedRuntime(f"{wanted}, and it is not installed. Run: {install}") from None
    if not _numbers(oldest) <= _numbers(found) < _numbers(below):
        raise UnsupportedRuntime(f"{wanted}, and {found} is installed. Run: {install}")


def refuse_pause(governance: Governance, runtime: str) -> None:
    """For the constructor of an adapter whose runtime has no interrupt to map a pause to."""
    if governance.options.on_approval == "pause":
        raise OpenBoxConfigError(
            f'{runtime} cannot pause a run and resume it later. Use on_approval="wait" or "refuse" with it.'
        )


def _numbers(version: str) -> tuple[int, ...]:
    return (*map(int, re.findall(r"\d+", version)[:3]), 0, 0)[:3]


def overriding_model(settings: Mapping[str, object]) -> str | None:
    """The model that a request's settings name in place of their client's own. `extra_body` has the last word."""
    body = settings.get("extra_body")
    names = (body.get("model") if isinstance(body, Mapping) else None, settings.get("model"))
    return next((name for name in names if isinstance(name, str)), None)
