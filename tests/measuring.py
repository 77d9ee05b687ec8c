"""Branch coverage of the package, under a floor. `scripts/test` loads this with `-p tests.measuring`.

SlipCover puts probes into the package's own code. A tracer would slow every library too, and add half to a test's
time. SlipCover's command is not used: it reads sources where the file hooks see it, and rewrites code during a test.
"""

import ast
import functools
import io
import json
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

import pytest

PACKAGE = "openbox_governance"
FLOOR = 95
# OpenOPC is not published, so only tests/openopc can reach its adapter.
UNCOUNTED = "/runtimes/openopc/"
EXCLUDED = [r"class .*\(Protocol\):", "@overload"]
NEVER_REWRITE = -1  # as SlipCover's threshold: a probe reports once, and then stays in place and does nothing
CAN_MEASURE = sys.version_info < (3, 15)

if CAN_MEASURE:
    import slipcover
    from slipcover.branch import preinstrument


class Probes:
    """Finds the package's modules, and has them loaded with probes."""

    def __init__(self, root):
        counted = {"source": [str(root / PACKAGE)], "omit": [f"*{UNCOUNTED}*"], "exclude_also": EXCLUDED}
        self.cover = slipcover.Slipcover(branch=True, d_miss_threshold=NEVER_REWRITE, **counted)

    def find_spec(self, name, path, target=None):
        spec = PathFinder.find_spec(name, path, target) if name.partition(".")[0] == PACKAGE else None
        if not (spec and spec.origin) or UNCOUNTED in spec.origin:
            return None
        spec.loader = ProbingLoader(name, spec.origin)
        spec.loader.cover = self.cover
        return spec


class ProbingLoader(SourceFileLoader):
    def get_code(self, fullname):
        tree = preinstrument(ast.parse(self.get_data(self.path)))
        return self.cover.instrument(compile(tree, self.path, "exec", dont_inherit=True))


class Measure:
    """Each process that runs tests measures its own part. The first process adds them up."""

    def __init__(self, probes):
        self.probes, self.parts, self.lines, self.has_failed = probes, [], [], False

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node):
        if part := getattr(node, "workeroutput", {}).get("coverage"):  # a worker that crashed has none
            self.parts.append(json.loads(part))

    def pytest_sessionfinish(self, session):
        if self.probes:
            self.parts.append(self.probes.cover.get_coverage())
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["coverage"] = self.parts and json.dumps(self.parts[0])
        elif self.parts:
            self.judge(session, functools.reduce(slipcover.merge_coverage, self.parts))
        elif not CAN_MEASURE:
            self.lines = [f"The floor of {FLOOR}% was not applied, since SlipCover needs Python 3.14 or older."]

    def judge(self, session, total):
        from tests import needs  # pytest has to be the first to import a plugin

        percent = total["summary"]["percent_covered"]
        figure = f"Coverage is {percent:.2f}%."
        if needs.skipped(session.config):
            self.lines = [f"{figure} The floor of {FLOOR}% was not applied, since the tests below were skipped."]
            return
        slipcover.print_coverage(total, outfile=(table := io.StringIO()), skip_covered=True)
        self.has_failed = percent < FLOOR
        verb = "fails" if self.has_failed else "meets"
        self.lines = [table.getvalue(), f"{figure} That {verb} the floor of {FLOOR}%."]
        if self.has_failed:
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.section("coverage", red=self.has_failed)
        terminalreporter.line("\n".join(self.lines))


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    """This comes before the first import of the package."""
    runs_tests = "PYTEST_XDIST_WORKER" in os.environ or not early_config.known_args_namespace.numprocesses
    if probes := CAN_MEASURE and runs_tests and Probes(early_config.rootpath):
        sys.meta_path.insert(0, probes)
    early_config.pluginmanager.register(Measure(probes))
