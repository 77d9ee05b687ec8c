"""Builders for tests that drive a real Agent-RT loop. Only the model is scripted."""

import inspect

from agent_rt import AgentConfig, AgentLoop, ContentPart, ModelMessage, ModelSettings, ToolDefinition, ToolRegistry

from openbox_governance.testing import ScriptedModel

AGENT = AgentConfig(name="support", instructions="Help the customer.", model=ModelSettings(model="scripted"))


def message(role, text):
    return ModelMessage(role=role, content=(ContentPart(type="text", text=text),))


def user(text="Hello"):
    """The messages that start a run."""
    return [message("user", text)]


def text_of(turn):
    return "".join(part.text or "" for part in turn.content)


def definition(name, **fields):
    return ToolDefinition(name=name, description=f"The {name} tool.", input_schema={"type": "object"}, **fields)


class Tools:
    """`Tools("lookup", refund=body)`: a real `registry`, and the `(name, args)` of each call that began.

    A body takes the arguments, and may be async. Without one, a tool returns "NAME done".
    """

    def __init__(self, *names, registry=None, **bodies):
        self.registry = ToolRegistry() if registry is None else registry
        self.calls = []
        for name, body in {**dict.fromkeys(names), **bodies}.items():
            self.add(name, body)

    @property
    def ran(self):
        return [name for name, _ in self.calls]

    def add(self, name, body=None, **fields):
        """`fields` go to the `ToolDefinition`."""
        self.registry.register(definition(name, **fields), handler=self.handler(name, body))
        return self

    def handler(self, name, body=None):
        async def handle(args, _token=None):
            self.calls.append((name, dict(args)))
            result = body(args) if body else f"{name} done"
            return await result if inspect.isawaitable(result) else result

        return handle


def loop_of(steps, tools=None, **settings):
    """An ungoverned loop. `loop.provider.requests` holds what the model was sent."""
    return AgentLoop(ScriptedModel(steps), tool_registry=tools.registry if tools else None, **settings)
