"""What the suite asks an adapter's harness to run, in terms of no runtime."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ...governance import Governance
from ..script import Script, Step, Turn

Body = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True, slots=True)
class Seen:
    """One message that the model was sent. `role` is system, user, assistant or tool.

    Only the chat checks read `calls`, the ids of a reply's tool calls, and `answers`, the id of a result's call.
    """

    role: str
    text: str
    calls: Sequence[str] = ()
    answers: str | None = None


@dataclass(frozen=True, slots=True)
class Pause:
    """The run has paused. `state` is whatever else the runtime needs to go on."""

    run_id: str
    approval_ids: Sequence[str]
    state: Any = None


class Scenario:
    """The harness builds a real agent whose model asks `turn`, and whose tools call `run_tool`.

    Every tool takes `text` (a string) and `amount` (an integer), both optional. `history` holds earlier turns.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        tools: Mapping[str, Body | None] | None = None,
        *,
        prompt: str = "Hello",
        history: Sequence[Seen] = (),
        stream: bool = False,
    ) -> None:
        self.prompt, self.history, self.stream = prompt, history, stream
        self.tools = dict(tools or {})
        self.requests: list[list[Seen]] = []
        self.calls: list[tuple[str, dict[str, Any]]] = []
        # The harness appends each piece of text that a stream's reader gets.
        self.chunks: list[str] = []
        # For the chat checks, the harness appends the text that its runtime's hook for summaries is given.
        self.summarised: list[str] = []
        # Before it calls `run_tool`, it sets this to the context object that its runtime gave the tool.
        self.tool_context: object = None
        self._script = Script(steps, offset=sum(turn.role == "assistant" for turn in history))

    @property
    def ran(self) -> list[str]:
        return [name for name, _ in self.calls]

    @property
    def shown_to_model(self) -> str:
        return "\n".join(seen.text for request in self.requests for seen in request)

    async def turn(self, messages: Sequence[Seen]) -> Turn:
        """The model's next reply. Give one `assistant` message for each earlier reply, however many calls it had."""
        self.requests.append(list(messages))
        await asyncio.sleep(0)
        return await self._script.play(sum(seen.role == "assistant" for seen in messages), messages)

    async def run_tool(self, name: str, args: Mapping[str, Any]) -> Any:
        given = {key: value for key, value in args.items() if value is not None}
        self.calls.append((name, given))
        body = self.tools[name]
        result = body(given) if body else f"{name} done"
        return await result if inspect.isawaitable(result) else result


class Harness(Protocol):
    """Drives one runtime through its adapter."""

    # The checks that cannot hold on this runtime, each with the reason.
    cannot: Mapping[str, str]

    async def run(self, governance: Governance, scenario: Scenario) -> str | Pause:
        """Run a governed agent to its final text. Calls in one reply run in parallel where the runtime can."""

    async def resume(self, governance: Governance, scenario: Scenario, pause: Pause) -> str | Pause:
        """Go on with a paused run, in a newly built agent."""


class ChatHarness(Harness, Protocol):
    async def chat(self, governance: Governance, scenario: Scenario, saved: dict[str, Any]) -> str | Pause:
        """Run one turn of a chat in a newly built agent, keeping the chat in the way that is usual for the runtime.

        `saved` starts empty, and holds whatever must last between turns. `scenario.history` begins a new chat.
        """
