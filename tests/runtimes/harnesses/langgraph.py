from types import MappingProxyType

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from openbox_governance.runtimes.langgraph import govern
from openbox_governance.testing.conformance import Pause, Scenario, Seen
from tests.runtimes.harnesses.langchain import THREAD, Model, message_for, tool_of


class Harness:
    cannot = MappingProxyType({})

    async def run(self, governance, scenario):
        messages = [(turn.role, turn.text) for turn in [*scenario.history, Seen("user", scenario.prompt)]]
        saver = InMemorySaver() if governance.options.on_approval == "pause" else None
        return await drive(governance, scenario, {"messages": messages}, saver)

    async def resume(self, governance, scenario, pause):
        return await drive(governance, scenario, Command(resume=True), pause.state)

    async def chat(self, governance, scenario, saved):
        given = {"messages": [*map(message_for, scenario.history), ("user", scenario.prompt)]}
        return await drive(governance, scenario, given, saved.setdefault("saver", InMemorySaver()), summarises=True)


def graph_for(scenario, saver, summarises):
    tools = [tool_of(scenario, name) for name in scenario.tools]
    model = Model(scenario=scenario).bind_tools(tools)

    async def agent(state):
        if summarises:  # a graph has no hook for summaries, so a node calls a second model
            summary = Scenario(["A summary."] * 20)
            await Model(scenario=summary).ainvoke(state["messages"], {"tags": ["nostream"]})
            scenario.summarised.append(summary.shown_to_model)
        return {"messages": [await model.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node(agent).add_node(ToolNode(tools))
    builder.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    return builder.compile(checkpointer=saver)


async def drive(governance, scenario, given, saver, summarises=False):
    graph = govern(graph_for(scenario, saver, summarises), governance)
    if scenario.stream:
        async for mode, item in graph.astream(given, THREAD, stream_mode=["messages", "values"]):
            if mode == "values":
                state = item
            elif isinstance(item[0], AIMessage) and item[0].text:
                scenario.chunks.append(item[0].text)
    else:
        state = await graph.ainvoke(given, THREAD)
    if waiting := [each.value for each in state.get("__interrupt__", ())]:
        return Pause(waiting[0]["run_id"], [each["approval_id"] for each in waiting], saver)
    return str(state["messages"][-1].text)
