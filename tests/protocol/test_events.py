from datetime import datetime

from openbox_governance.testing import call


async def test_a_run_sends_the_events_of_the_protocol(gated):
    await gated.run(agent_name="Support", tool_type_map={"pay": "money"})
    core = gated.core
    types = [event["event_type"] for event in core.events]
    assert (types[:3], types[-1], len(types)) == (
        ["WorkflowStarted", "SignalReceived", "ActivityStarted"],
        "WorkflowCompleted",
        9,
    )
    same = ("workflow_id", "run_id", "source", "workflow_type", "task_queue")
    (shared,) = {tuple(event[key] for key in same) for event in core.events}
    assert all(shared)
    assert shared[3:] == ("Support", "agentrt")
    assert all(datetime.fromisoformat(event["timestamp"]).tzinfo for event in core.events)
    assert (core.events[1]["signal_name"], core.events[1]["signal_args"]) == ("user_prompt", ["Hello"])
    assert core.find(model=True)[0]["activity_input"] == [{"prompt": "Hello"}]
    marker = {"__openbox": {"tool_type": "money", "subagent_name": None}}
    assert core.find(tool="pay")[0]["activity_input"] == [{"amount": 5}, marker]
    done = gated.completion()
    assert (done["activity_output"], done["status"]) == ("pay done", "completed")
    assert done["duration_ms"] >= 0
    (reply,) = core.find(model=True, where=lambda e: e["activity_output"]["reply_text"], event="ActivityCompleted")
    usage = {key: reply[key] for key in ("input_tokens", "output_tokens", "total_tokens")}
    assert reply["activity_output"] == {"reply_text": "done", "model": reply["llm_model"], "usage": usage}


async def test_the_models_own_marker_does_not_pass_for_ours_and_reaches_the_tool(gated):
    gated.core.on(tool="pay").redact("ann", "<NAME>")
    await gated.run([call("pay", {"__openbox": {"tool_type": "ann"}, "__openbox_argument": 1}), "done"])
    args, marker = gated.core.find(tool="pay")[0]["activity_input"]
    assert args == {"__openbox_argument_": {"tool_type": "ann"}, "__openbox_argument": 1}
    assert marker["__openbox"]["tool_type"] is None
    assert gated.tools.calls == [("pay", {"__openbox": {"tool_type": "<NAME>"}, "__openbox_argument": 1})]
