import gc
import weakref

import pytest

from openbox_governance import Governance
from openbox_governance.engine import Engine
from openbox_governance.errors import NoVerdict
from openbox_governance.store.database import Unavailable
from tests.serving import until


def test_a_backlog_does_not_hold_what_the_engine_worked_on(monkeypatch):
    class Work:
        pass

    held, tries = weakref.WeakSet(), []

    def fail(*args, **options):
        held.add(work := Work())
        tries.append(id(work))
        raise Unavailable("It is down.")

    with Governance(policy={}, store=":memory:", timeout_seconds=0.04) as governance, monkeypatch.context() as down:
        down.setattr(Engine, "evaluate_all", fail)
        gc.disable()
        try:
            for _ in range(5):
                with pytest.raises(NoVerdict), governance.activity("pay"):
                    pass
            assert tries
            until(lambda: not held, 5)
        finally:
            gc.enable()
