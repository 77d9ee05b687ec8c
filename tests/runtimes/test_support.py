import contextlib
from types import MappingProxyType

import pytest

from openbox_governance import OpenBoxConfigError
from openbox_governance.runtimes.kit import require
from openbox_governance.testing.conformance import CHECKS, Seen, check
from tests.runtimes.table import HEADING, PAGE, table


@pytest.mark.parametrize(
    ("distribution", "says"), [("no-such-runtime", "not installed"), ("agent-rt", "0.0.3 is installed")]
)
def test_a_missing_or_untried_runtime_is_one_clear_error(distribution, says):
    with pytest.raises(OpenBoxConfigError, match=f"{says}. Run: .*pip install .*\\[it]") as raised:
        require(distribution, "1.0", "2", extra="it")
    assert isinstance(raised.value, ImportError)


def test_a_runtime_that_is_not_published_is_never_asked_for_by_name():
    with pytest.raises(ImportError, match=r"pip install ITS_CLONE$"):
        require("no-such-runtime", "1.0", "2", source="ITS_CLONE")


@pytest.mark.parametrize(
    ("found", "is_supported"),
    [
        *((version, True) for version in ("1.7", "1.10.0", "1.7.0rc1", "1.9.post1", "1.99+local.5")),
        *((version, False) for version in ("1.6.99", "2.0", "2.0.0a1", "2rc1", "1!1.8", "unknown")),
    ],
)
def test_versions_are_compared_as_pip_reads_them(monkeypatch, found, is_supported):
    monkeypatch.setattr("importlib.metadata.version", lambda _: found)
    with contextlib.nullcontext() if is_supported else pytest.raises(ImportError, match=r"install it==1\.7$"):
        require("it", "1.7", "2")


def test_the_guides_table_is_the_suites():
    assert PAGE.read_text().partition(HEADING)[2] == table(), "Run: python -m tests.runtimes.table"


class Ungoverned:
    cannot = MappingProxyType({})

    async def run(self, governance, scenario):
        seen = [*scenario.history, Seen("user", scenario.prompt)]
        while (turn := await scenario.turn(seen)).calls:
            seen.append(Seen("assistant", ""))
            seen += [Seen("tool", str(await scenario.run_tool(made.name, made.arguments))) for made in turn.calls]
        scenario.chunks.extend(turn.text)
        return turn.text


@pytest.mark.parametrize("name", [name for name in CHECKS if name != "cancellation"])
async def test_an_adapter_that_governs_nothing_fails_the_check(name):
    with pytest.raises((AssertionError, ValueError)):
        await check(Ungoverned(), name)
