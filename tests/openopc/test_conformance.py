"""OpenOPC against the one suite, and its page in the guide."""

import contextlib

import pytest

from openbox_governance.testing.conformance import CHAT_CHECKS, CHECKS, check
from tests.openopc.harness import Harness
from tests.test_docs import OPENOPC, read, run_page


@pytest.mark.parametrize("name", CHECKS | CHAT_CHECKS)
async def test_the_adapter_keeps_the_promise_or_says_why_it_cannot(name):
    with pytest.raises(Exception, match="cannot pause") if name in Harness.cannot else contextlib.nullcontext():
        await check(Harness(), name)


def test_the_pages_examples_run(tmp_path):
    done = run_page(OPENOPC, tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_page_names_the_promises_that_cannot_hold():
    named = {name for name, promise in (CHECKS | CHAT_CHECKS).items() if promise in read(OPENOPC)}
    assert named == set(Harness.cannot)
