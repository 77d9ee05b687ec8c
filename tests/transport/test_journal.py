"""The outbox on disk, against our own server."""

import stat

import pytest

from openbox_governance import Governance
from openbox_governance.protocol.reading import read_event
from tests.serving import tool_start

pytestmark = pytest.mark.only_on("sqlite", "the outbox is the same whatever the server keeps its record in")


def test_a_kept_start_is_on_disk_until_it_is_acknowledged(serving, tmp_path):
    served = serving()
    with Governance(**served.options, decide="local", store=tmp_path / "a" / "s.db", instrument=False) as governance:
        kept = governance._kernel.outbox.keep(read_event(tool_start("pay")))
        assert kept.result(10).kind == "allow"
        with governance.activity("x"):
            pass
    assert [p.name for p in (tmp_path / "a").rglob("*") if p.is_file()] == ["name"]
    assert all(stat.S_IMODE(p.stat().st_mode) & 0o77 == 0 for p in (tmp_path / "a").rglob("*"))
