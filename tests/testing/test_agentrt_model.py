import asyncio
import json
import subprocess
import sys

import pytest
from agent_rt import AgentLoop, ModelRequest

from openbox_governance import testing
from openbox_governance.testing import ScriptedModel, ScriptError, call
from tests.agents import AGENT, Tools, message, user


async def test_concurrent_runs_each_get_the_whole_script():
    model, tools = ScriptedModel([call("echo", name=1), [call("echo", {"n": 2}), call("echo")], "end"]), Tools("echo")
    loop = AgentLoop(model, tool_registry=tools.registry)
    for result in await asyncio.gather(*(loop.run(AGENT, user()) for _ in range(5))):
        assert result.final_response.message.content[0].text == "end"
        assert [c.id for m in result.messages for c in m.tool_calls] == ["call_1_1", "call_2_1", "call_2_2"]
        assert result.total_tokens > 0
    assert [tools.calls.count(("echo", args)) for args in ({"name": 1}, {"n": 2}, {})] == [5, 5, 5]
    assert len(model.requests) == 15


async def test_a_stream_comes_in_chunks():
    events = []

    async def keep(event):
        events.append(event)

    model = ScriptedModel([call("echo", n=1), "abcdefg"], chunk_size=3)
    await AgentLoop(model, tool_registry=Tools("echo").registry).run_streaming(AGENT, user(), keep)
    assert [e.text for e in events if e.type == "text_delta"] == ["abc", "def", "g"]
    assert json.loads("".join(e.arguments_delta for e in events if e.type == "tool_call_delta")) == {"n": 1}


async def test_a_function_of_the_request_picks_the_step_after_earlier_history():
    async def later(request):
        return lambda _: request.messages[-1].content[0].text.upper()

    reply = await ScriptedModel([later], offset=1).complete(ModelRequest([message("assistant", "Yes"), *user("hi")]))
    assert reply.message.content[0].text == "HI"


async def test_changing_a_calls_arguments_leaves_the_script_alone():
    model, request = ScriptedModel([call("echo", items=[])]), ModelRequest([])
    (await model.complete(request)).message.tool_calls[0].arguments["items"].append(1)
    assert (await model.complete(request)).message.tool_calls[0].arguments == {"items": []}


@pytest.mark.parametrize(
    ("model", "raised", "said"),
    [
        (ScriptedModel([OSError("lost")]), OSError, "lost"),
        (ScriptedModel([TimeoutError]), TimeoutError, None),
        (ScriptedModel([]), ScriptError, "step 1, but its script has 0"),
        (ScriptedModel(["a"], offset=1), ScriptError, "offset is 1"),
        (ScriptedModel([["a"]]), ScriptError, r"Step 1 of the script is \['a'\]"),
    ],
)
async def test_a_step_that_gives_no_reply_raises(model, raised, said):
    with pytest.raises(raised, match=said):
        await model.complete(ModelRequest(user()))


def test_misuse_is_refused_at_once():
    with pytest.raises(TypeError, match="list of steps"):
        ScriptedModel("text")
    with pytest.raises(ValueError, match="chunk_size"):
        ScriptedModel([], chunk_size=0)
    assert not hasattr(testing, "ScriptedModle")


def test_the_package_imports_no_runtime_until_asked_and_never_pytest():
    code = (
        "import sys, openbox_governance.testing as t; assert 'agent_rt' not in sys.modules;"
        "t.ScriptedModel; assert 'pytest' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
