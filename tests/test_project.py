"""The shape of the project."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent


def test_source_files_stay_under_240_lines():
    lengths = {path: len(path.read_bytes().splitlines()) for path in (ROOT / "openbox_governance").rglob("*.py")}
    assert lengths
    assert {path: lines for path, lines in lengths.items() if lines >= 240} == {}


def test_exactly_five_pages_stand_directly_under_docs():
    assert sorted(path.name for path in (ROOT / "docs").glob("*.md")) == [
        "code-standards.md",
        "codebase-summary.md",
        "project-overview-pdr.md",
        "project-roadmap.md",
        "system-architecture.md",
    ]


def test_the_lock_pins_every_dependency_with_hashes_and_no_address():
    lock = (ROOT / "requirements.lock").read_text(encoding="utf-8")
    assert "://" not in lock
    pins = re.findall(r"^([\w.-]+)==(\S+).*\\\n +--hash=sha256:", lock, re.MULTILINE)
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    project = settings["project"]
    extras, groups = project.get("optional-dependencies", {}), settings["dependency-groups"]
    for group in (project["dependencies"], *extras.values(), *groups.values()):
        for wanted in (Requirement(item) for item in group if isinstance(item, str)):
            # A package may have one pin for each version of Python.
            pinned = [version for name, version in pins if name == canonicalize_name(wanted.name)]
            assert any(wanted.specifier.filter(pinned)), f"{wanted} is not in the lock. Run scripts/lock."
