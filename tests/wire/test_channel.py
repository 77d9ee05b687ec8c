from concurrent.futures import Future

import pytest

from openbox_governance.options import read_options
from openbox_governance.sources import open_source
from openbox_governance.wire.carriers import DirectCarrier
from openbox_governance.wire.verdicts import Outage, Unanswered


def test_a_full_queue_drops_and_counts_telemetry_but_never_a_gate_or_a_last_event(fake_core, monkeypatch, caplog):
    monkeypatch.setattr("openbox_governance.wire.channel.MAX_QUEUED", 3)
    channel = open_source(read_options(fake_core.options), "test").channel
    held = Future()
    for n in range(10):
        channel.tell({"n": n}, [held])
    channel.tell({"n": 20}, [held], last=True)
    assert channel.ask({"n": 30}).result().kind == "allow"
    assert [event["n"] for event in fake_core.events] == [30]
    held.set_result(None)
    channel.close()
    assert sorted(event["n"] for event in fake_core.events) == [0, 1, 2, 20, 30]
    assert (channel.dropped, caplog.text.count("not recorded")) == (7, 3)


def test_delivered_events_make_room(fake_core, monkeypatch):
    monkeypatch.setattr("openbox_governance.wire.channel.MAX_QUEUED", 3)
    channel = open_source(read_options(fake_core.options), "test").channel
    kinds = {channel.tell({"n": n}).result().kind for n in range(10)}
    channel.close()
    assert (kinds, channel.dropped) == ({"allow"}, 0)


def test_a_failing_embedded_engine_is_never_an_outage():
    async def request(_):
        raise TimeoutError

    with pytest.raises(Unanswered, match="TimeoutError") as raised:
        DirectCarrier(None).carry(request).result()
    assert not isinstance(raised.value, Outage)
