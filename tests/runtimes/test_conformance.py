"""Every adapter against the one suite. Each module in harnesses/ drives one runtime."""

import importlib
import os
from pathlib import Path

import pytest

from openbox_governance.testing.conformance import CHECKS, check

RUNTIMES = sorted(path.stem for path in Path(__file__).with_name("harnesses").glob("*.py"))


def harness_of(runtime):
    try:
        return importlib.import_module(f"tests.runtimes.harnesses.{runtime}").Harness()
    except ImportError as missing:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{runtime} is not installed: {missing}")


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("runtime", RUNTIMES)
async def test_the_adapter_keeps_the_promise_or_says_why_it_cannot(runtime, name):
    harness = harness_of(runtime)
    if name not in harness.cannot:
        await check(harness, name)
        return
    # An excuse that is no longer needed would keep a false cell in the guide's table.
    with pytest.raises(Exception):  # noqa: B017
        await check(harness, name)
