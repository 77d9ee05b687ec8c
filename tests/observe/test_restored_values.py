import pytest

from openbox_governance.testing.conformance import check
from tests.runtimes.test_conformance import RUNTIMES, harness_of


@pytest.mark.only_on("sqlite", "the store plays no part")
@pytest.mark.parametrize("name", ["restored_arguments", "restored_in_error"])
@pytest.mark.parametrize("runtime", RUNTIMES)
async def test_spans_show_placeholders_only(otel, runtime, name):
    await check(harness_of(runtime), name)
    ours = str([span.to_json() for span in otel.spans if span.instrumentation_scope.name == "openbox_governance"])
    assert "<EMAIL_ADDRESS_" in ours and "@customer" not in ours
