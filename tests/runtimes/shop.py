"""The tools and checks that the tests of LangGraph and LangChain share."""

import contextlib

from langchain_core.tools import tool

from openbox_governance import Governance
from openbox_governance.runtimes.langgraph import govern
from openbox_governance.testing import FakeCore


class Shop:
    """Two tools that note their calls, and the `Governance` of the graph that was last governed."""

    def __init__(self, core, folder):
        self.core, self.folder, self.ran, self.governance = core, folder, [], None

        @tool
        def pay(amount: int):
            """Pay."""
            self.ran.append(amount)
            return "paid"

        @tool
        def look(text: str = "all is well"):
            """Look."""
            self.ran.append("look")
            return {"found": text}

        self.pay, self.look, self.tools = pay, look, [pay, look]

    @classmethod
    @contextlib.contextmanager
    def in_folder(cls, folder):
        with FakeCore() as core:
            shop = cls(core, folder)
            yield shop
            if shop.governance:
                shop.governance.close()

    def open(self, **options):
        source = {} if "policy" in options else self.core.options
        self.governance = Governance(**source, store=self.folder / "store.db", **options)
        return self.governance

    def govern(self, graph, **options):
        return govern(graph, self.open(**options))

    def endings(self):
        self.core.assert_closed()
        return [e["status"] for e in self.core.events if e["event_type"] in ("WorkflowCompleted", "WorkflowFailed")]

    def waiting(self):
        return list(self.governance.approvals.pending())

    def approve(self, count=None):
        for request in self.waiting()[:count]:
            self.governance.approvals.approve(request.id, by="the test")
