import itertools
import json
from collections import Counter

import pytest
import yaml

from openbox_governance.approvals.desk import Approvals
from openbox_governance.audit import Filter
from openbox_governance.audit.verify import verify
from openbox_governance.authoring.replay import replay
from openbox_governance.coding_agents import Settings, answer
from openbox_governance.coding_agents.backends import EngineBackend, ServerBackend
from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.store import open_store, records

NAMES = {"gemini": ("BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent")}


class Session:
    """Sends what the agent would, and returns the JSON of each answer."""

    def __init__(self, agent, backend, store, cwd, policy):
        self.policy = LivePolicy({"version": 1, **policy}).loaded
        self.agent, self.backend, self.store, self.cwd = agent, backend, store, str(cwd)
        self.names = NAMES.get(agent, ("UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"))
        self.approvals, self.settings, self.mode = Approvals(store), Settings(wait_seconds=0), "default"
        self._ids = itertools.count()

    def send(self, name, **fields):
        event = {"hook_event_name": name, "session_id": "s", "cwd": self.cwd, "permission_mode": self.mode, **fields}
        if self.agent == "gemini":
            event.pop("tool_use_id", None)
        return answer(self.agent, json.dumps(event).encode(), self.backend, self.settings).output

    def prompt(self, text):
        return self.send(self.names[0], prompt=text)

    def call(self, tool, id=None, /, **args):
        return self.send(self.names[1], tool_name=tool, tool_input=args, tool_use_id=id or f"t{next(self._ids)}")

    def result(self, tool, id, output, /, **args):
        return self.send(self.names[2], tool_name=tool, tool_input=args, tool_use_id=id, tool_response=output)

    def stop(self):
        return self.send(self.names[3])

    def records(self, kind=None):
        with self.store.read() as tx:
            return [each for each in records.of_run(tx, "s") if kind in (None, each.kind)]

    def assert_whole(self):
        assert self.stop() == {}
        started = {each.event_key.removeprefix("start ") for each in self.records("tool")}
        ended = Counter(each.event_key.removeprefix("end ") for each in self.records("tool_result"))
        assert ended == dict.fromkeys(started, 1)
        assert verify(self.store).ok
        assert not [each for each in replay(self.policy, self.store, Filter()) if each.differs]


@pytest.fixture
def local(tmp_path):
    """`local(policy, agent)` is a session under a local policy."""
    with open_store(tmp_path / "store.db") as store:

        def start(policy, agent="claude-code"):
            engine = Engine(LivePolicy({"version": 1, **yaml.safe_load(policy)}), store)
            return Session(agent, EngineBackend(engine), store, tmp_path, yaml.safe_load(policy))

        yield start


@pytest.fixture(params=["embedded", "served"])
def session(request, store_address, serving, tmp_path):
    """As `local`, on each store, and again behind the server."""
    with open_store(store_address) as store:

        def start(policy, agent="claude-code"):
            policy = yaml.safe_load(policy)
            if request.param == "served":
                served = serving(policy)
                return Session(agent, ServerBackend(served.url, served.key["agent"], 30), store, tmp_path, policy)
            return Session(
                agent, EngineBackend(Engine(LivePolicy({"version": 1, **policy}), store)), store, tmp_path, policy
            )

        yield start
