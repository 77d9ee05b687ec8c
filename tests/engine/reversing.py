"""A client that speaks the wire itself, for the tests of reversible masks."""

import itertools

from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.protocol.reading import read_event
from openbox_governance.store import records
from tests.serving import event

KIM, BOB, PASSWORD = "kim.private@example.com", "bob.private@example.org", 'Tr0ub4dor&3 "horse"'
FIRST, SECOND = "<EMAIL_ADDRESS_1>", "<EMAIL_ADDRESS_2>"
MAIL = {"find": ["email"], "in": ["prompt", "tool_result"], "restore": [{"tool": "send", "args": ["to"]}, "reply"]}
SECRETS = {"find": ["secret"], "in": ["tool_result"], "restore": [{"tool": "write"}]}
_ids = itertools.count()


def engine_of(store, *masks, **more):
    return Engine(LivePolicy({"redact": list(masks or [MAIL]), **more}), store)


class Chat:
    """One run. Each method sends an event, and returns its verdict."""

    def __init__(self, engine, session=None, owner="key:support", parent=None, restores=True, in_tool=True, **started):
        self.engine, self.owner, self.id = engine, owner, f"run {next(_ids)}"
        self.always = {"context": {"session_id": session}} if session else {}
        self.always |= {"restores": True} if restores else {}
        above = {"parent_run_id": parent.id, "parent_activity_id": "task" if in_tool else None} if parent else {}
        self.send("WorkflowStarted", above, **started)

    def send(self, event_type, metadata=None, **fields):
        sent = event(event_type, self.id, metadata=self.always | (metadata or {}), **fields)
        return Engine.evaluate(self.engine, read_event(sent), self.owner)

    def call(self, tool, args, activity_id=None, **metadata):
        ids = {"activity_id": activity_id or f"call {next(_ids)}", "activity_type": tool}
        return self.send("ActivityStarted", metadata, **ids, activity_input=[args])

    def result(self, output, tool="look_up", args=None):
        self.call(tool, args or {}, activity_id := f"call {next(_ids)}")
        ids = {"activity_id": activity_id, "activity_type": tool}
        return self.send("ActivityCompleted", {"args": args or {}}, **ids, activity_output=output)

    def reads(self, output, **call):
        """What the model gets of a tool's result."""
        verdict = self.result(output, **call)
        assert verdict.kind == "allow"
        return output if verdict.redacted is None else verdict.redacted["output"]

    def asks(self, prompt, history=(), **metadata):
        """What the model gets of a prompt and the turns before it."""
        sent = {"prompt": prompt, "history": list(history)}
        verdict = self.call("llm_call", sent, **metadata)
        got = sent if verdict.redacted is None else verdict.redacted[0]
        return [got["prompt"], *got["history"]]

    def gets(self, tool="send", **args):
        """What the tool gets, or None if the call is refused."""
        verdict = self.call(tool, args)
        return None if verdict.kind != "allow" else args if verdict.redacted is None else verdict.redacted[0]

    def replies(self, text, **metadata):
        """What the reader gets, or None if the reply is refused."""
        self.call("llm_call", {"prompt": "Go on"}, activity_id := f"call {next(_ids)}")
        ids = {"activity_id": activity_id, "activity_type": "llm_call"}
        verdict = self.send("ActivityCompleted", metadata, **ids, activity_output={"reply_text": text})
        if verdict.kind != "allow":
            return None
        return text if verdict.redacted is None else verdict.redacted["output"]["reply_text"]

    def end(self):
        self.send("WorkflowCompleted")

    def record(self):
        with self.engine.store.read() as tx:
            return repr(list(records.of_run(tx, self.id)))


def values_in(store):
    return sorted(row[0].strip('"') for row in store.query("SELECT value FROM placeholders WHERE value <> ''", ()))
