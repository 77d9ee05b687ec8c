"""Graphs as people build them by hand. Only their model is scripted, and it needs only `langchain_core`."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

CARD = "4111 1111 1111 1111"
HELLO = {"messages": [("user", "Hello")]}
THREAD = {"configurable": {"thread_id": "1"}}
ASKING = {"rules": [{"id": "ask", "tool": "pay", "verdict": "require_approval"}]}
PAUSING = {"policy": ASKING, "on_approval": "pause"}


def masking(place):
    return {"redact": [{"find": ["card"], "in": [place]}]}


def asks(*calls):
    """A reply with these (tool, arguments) calls. Every reply uses the same ids, as some providers do."""
    return AIMessage(
        "", tool_calls=[{"name": name, "args": args, "id": str(n)} for n, (name, args) in enumerate(calls)]
    )


class Model(BaseChatModel):
    """Gives the reply that follows those in the chat, and notes what it was sent."""

    replies: list
    model_name: str = "small"
    seen: list = []  # noqa: RUF012
    offered: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **settings):
        return self.bind(tools=list(map(convert_to_openai_tool, tools)), **settings)

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **_):
        self.seen.append([str(each.text) for each in messages])
        self.offered.append([each.get("function", {}).get("name") for each in tools])
        reply = self.replies[min(sum(each.type == "ai" for each in messages), len(self.replies) - 1)]
        reply = AIMessage(reply) if isinstance(reply, str) else reply.model_copy(deep=True)
        reply.usage_metadata = {"input_tokens": 3, "output_tokens": 2, "total_tokens": 5}
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(self, messages, stop=None, run_manager=None, **settings):
        reply = self._generate(messages, **settings).generations[0].message
        for letter in reply.text:
            yield ChatGenerationChunk(message=AIMessageChunk(letter))
        last = AIMessageChunk("", tool_calls=reply.tool_calls, usage_metadata=reply.usage_metadata)
        yield ChatGenerationChunk(message=last)


def agent(model, tools, **settings):
    """The usual loop of a model and its tools. It calls the model in the way that the graph itself is called."""
    node = ToolNode(tools) if isinstance(tools, list) else tools
    bound = model.bind_tools(list(getattr(node, "tools_by_name", {}).values()))
    think = RunnableLambda(lambda state: state["messages"]) | bound | (lambda reply: {"messages": [reply]})
    builder = StateGraph(MessagesState).add_node("think", think).add_node("tools", node)
    builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return builder.compile(**settings)


def single(node, state=MessagesState, **settings):
    return StateGraph(state).add_node("only", node).add_edge(START, "only").compile(**settings)
