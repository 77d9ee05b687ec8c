from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from openbox_governance.runtimes.langgraph import govern
from openbox_governance.testing.conformance import Scenario
from tests.runtimes.harnesses import langchain
from tests.runtimes.harnesses.langchain import Model, message_for, outcome, tool_of


class Harness(langchain.Harness):
    async def chat(self, governance, scenario, saved):
        given = {"messages": [*map(message_for, scenario.history), ("user", scenario.prompt)]}
        return await self.drive(governance, scenario, given, saved.setdefault("saver", InMemorySaver()), True)

    async def drive(self, governance, scenario, given, saver, summarises=False):
        return await outcome(govern(graph_for(scenario, saver, summarises), governance), scenario, given, saver)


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
