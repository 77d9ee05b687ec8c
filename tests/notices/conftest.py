import pytest

from openbox_governance.notices import dispatcher, sender
from tests.receivers import SECRET, receiving, receiving_mail


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(dispatcher, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(sender, "FIRST_WAIT_SECONDS", 0.01)
    monkeypatch.setenv("OPENBOX_WEBHOOK_SECRET", SECRET)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture
def mailbox():
    with receiving_mail() as mailbox:
        yield mailbox
