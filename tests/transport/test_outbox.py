from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from openbox_governance.backends import open_backend
from openbox_governance.options import read_options
from openbox_governance.protocol.reading import read_event
from openbox_governance.protocol.verdicts import Outage, Unanswered
from openbox_governance.transport.embedded import EmbeddedTransport


def test_a_full_queue_drops_and_counts_telemetry_but_never_a_gate_or_a_last_event(fake_core, monkeypatch, caplog):
    monkeypatch.setattr("openbox_governance.transport.outbox.MAX_QUEUED", 3)
    outbox = open_backend(read_options(fake_core.options), "test").outbox
    held = Future()
    for n in range(10):
        outbox.tell(read_event({"n": n}), [held])
    outbox.tell(read_event({"n": 20}), [held], last=True)
    assert outbox.ask(read_event({"n": 30})).result().kind == "allow"
    assert [event["n"] for event in fake_core.events] == [30]
    held.set_result(None)
    outbox.close()
    assert sorted(event["n"] for event in fake_core.events) == [0, 1, 2, 20, 30]
    assert (outbox.dropped, caplog.text.count("not recorded")) == (7, 3)


def test_delivered_events_make_room(fake_core, monkeypatch):
    monkeypatch.setattr("openbox_governance.transport.outbox.MAX_QUEUED", 3)
    outbox = open_backend(read_options(fake_core.options), "test").outbox
    kinds = {outbox.tell(read_event({"n": n})).result().kind for n in range(10)}
    outbox.close()
    assert (kinds, outbox.dropped) == ({"allow"}, 0)


def test_a_failing_embedded_engine_is_never_an_outage():
    def evaluate(_):
        raise TimeoutError

    with pytest.raises(Unanswered, match="TimeoutError") as raised:
        EmbeddedTransport(SimpleNamespace(evaluate=evaluate)).evaluate(read_event({}), ()).result()
    assert not isinstance(raised.value, Outage)
