"""The programs that some tests need. Without one they fail in CI. Elsewhere they skip, and the summary says so."""

import glob
import os
import re
import shutil
from collections import Counter

import pytest

# What each is called, and how to get it.
SOURCES = {
    "PostgreSQL": ("apt install postgresql", "brew install postgresql@17"),
    "PgBouncer": ("apt install pgbouncer postgresql", "brew install pgbouncer postgresql@17"),
    "MariaDB": ("apt install mariadb-server-core", "brew install mariadb"),
    "Redis": ("apt install redis-server", "brew install redis"),
    "Chromium": ("apt install chromium", "brew install --cask chromium"),
    "Node.js": ("apt install nodejs npm", "brew install node"),
    "npm packages": ("scripts/setup-node",),
    "Python packages": ("scripts/setup",),
    "Linux shell tools": ("apt install bash dash coreutils findutils util-linux",),
}
# Where Debian and Homebrew put the servers that are not on PATH.
FOLDERS = (
    "/usr/sbin",
    "/usr/lib/postgresql/*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
)


def program(name, part_of):
    """The path of the program. `part_of` is a key of `SOURCES`."""
    folders = [folder for pattern in FOLDERS for folder in sorted(glob.glob(pattern), key=_version, reverse=True)]
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *folders])) or missing(part_of)


def _version(folder):
    return [int(number) for number in re.findall(r"\d+", folder)]


def missing(need):
    if os.environ.get("CI"):
        pytest.fail(_reason(need), pytrace=False)
    pytest.skip(_reason(need), allow_module_level=True)


def _reason(need):
    return f"Missing: {need}. Run: {_commands(need)}"


def _commands(need):
    return "  or  ".join(SOURCES[need])


def skipped(config):
    """How many tests have been skipped for the lack of each need."""
    reports = config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", ())
    return Counter(need for report in reports for need in SOURCES if report.longrepr[2].endswith(_reason(need)))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    yield  # so that this comes last
    if counts := skipped(config):
        terminalreporter.section(f"{_tests(counts.total())} skipped for what is not installed", yellow=True)
        for need, count in counts.most_common():
            terminalreporter.line(f"{need:<18}{_tests(count):>10}   {_commands(need)}")


def _tests(count):
    return f"{count} test{'s' * (count != 1)}"
