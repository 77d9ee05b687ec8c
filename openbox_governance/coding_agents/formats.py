"""What each coding agent sends to a hook, and the answers that it obeys."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from ..protocol.values import JsonObject, texts_in

Stage = Literal["prompt", "call", "result", "failure", "turn_end", "exit", "other"]

_CLAUDE_CODE: dict[str, Stage] = {
    "UserPromptSubmit": "prompt",
    "PreToolUse": "call",
    "PostToolUse": "result",
    "PostToolUseFailure": "failure",
    "Stop": "turn_end",
    "SessionEnd": "exit",
}
_GEMINI: dict[str, Stage] = {
    "BeforeAgent": "prompt",
    "BeforeTool": "call",
    "AfterTool": "result",
    "AfterAgent": "turn_end",
    "SessionEnd": "exit",
}
# Claude Code drops a replacement that does not have the result's own shape, and these keys tell its shapes apart.
_SHAPE_KEYS = frozenset({"type", "mode", "status", "mimeType", "media_type"})


class Unreadable(ValueError):
    """The input is not a hook event of this format."""


@dataclass(frozen=True, slots=True)
class HookEvent:
    name: str
    stage: Stage
    fields: JsonObject

    def text(self, key: str) -> str:
        if not isinstance(value := self.fields.get(key), str):
            raise Unreadable(f'the {self.name} event has no text under "{key}"')
        return value

    @property
    def args(self) -> JsonObject:
        if "tool_input" not in self.fields:
            raise Unreadable(f'the {self.name} event has no "tool_input"')
        given = self.fields["tool_input"]
        return given if isinstance(given, dict) else {"input": given}

    @property
    def output(self) -> Any:
        if (key := "error" if self.stage == "failure" else "tool_response") not in self.fields:
            raise Unreadable(f'the {self.name} event has no "{key}"')
        return self.fields[key]


@dataclass(frozen=True, slots=True)
class Answer:
    """`output` goes to standard output as JSON, and `error` to standard error. An empty output is no decision."""

    output: JsonObject = field(default_factory=dict)
    exit_code: int = 0
    error: str = ""


class Format:
    """Codex's format, which the others extend."""

    stages = _CLAUDE_CODE
    deny = "block"
    # Codex takes other arguments only with "allow", which would skip its own check.
    can_change_args = False

    def read(self, data: bytes) -> HookEvent:
        try:
            fields = json.loads(data)
        except (ValueError, RecursionError) as fault:
            raise Unreadable(f"its input is not JSON ({type(fault).__name__}: {fault})") from None
        if not isinstance(fields, dict) or not isinstance(name := fields.get("hook_event_name"), str):
            raise Unreadable('its input is not an object with a "hook_event_name"')
        if name not in self.stages and name in _CLAUDE_CODE | _GEMINI:
            raise Unreadable(f"{name} is another agent's event, so check --format")
        return HookEvent(name, self.stages.get(name, "other"), fields)

    def asks_user(self, event: HookEvent) -> bool:
        """Whether the agent would put our question to the person at it."""
        return False

    def is_from_sub_agent(self, event: HookEvent) -> bool:
        return False

    def go_ahead(self, event: HookEvent, args: JsonObject | None, question: str | None) -> Answer:
        return Answer()

    def replace_result(self, event: HookEvent, output: Any) -> Answer:
        """The reason for a refused result is what the model reads in its place."""
        text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        return Answer({"decision": self.deny, "reason": text.strip() or "(empty)"})

    def refuse(self, event: HookEvent, why: str, *, halts: bool = False) -> Answer:
        if event.stage in ("turn_end", "exit", "other"):
            return Answer(error=why)  # to refuse the end of a turn would make the agent go on
        return Answer(self._refusal(event, why) | (self._halt(event, why) if halts else {}))

    def _refusal(self, event: HookEvent, why: str) -> JsonObject:
        if event.stage == "call":
            return _specific(event, permissionDecision="deny", permissionDecisionReason=why)
        return {"decision": self.deny, "reason": why}

    def _halt(self, event: HookEvent, why: str) -> JsonObject:
        """Codex takes `continue` beside a denied call for a broken answer, and runs the tool."""
        return {}


class ClaudeCode(Format):
    can_change_args = True

    def asks_user(self, event: HookEvent) -> bool:
        return event.fields.get("permission_mode") in ("default", "acceptEdits", "plan")

    def is_from_sub_agent(self, event: HookEvent) -> bool:
        return bool(event.fields.get("agent_id"))

    def go_ahead(self, event: HookEvent, args: JsonObject | None, question: str | None) -> Answer:
        said: JsonObject = {} if args is None else {"updatedInput": args}
        if question is not None:
            said |= {"permissionDecision": "ask", "permissionDecisionReason": question}
        return Answer(_specific(event, **said) if said else {})

    def replace_result(self, event: HookEvent, output: Any) -> Answer:
        return Answer(_specific(event, updatedToolOutput=output))

    def _refusal(self, event: HookEvent, why: str) -> JsonObject:
        refusal = super()._refusal(event, why)
        if event.stage == "result" and "tool_response" in event.fields:  # "block" alone only adds its reason
            refusal |= _specific(event, updatedToolOutput=_emptied(event.output))
        return refusal

    def _halt(self, event: HookEvent, why: str) -> JsonObject:
        return {"continue": False, "stopReason": why}


class Gemini(Format):
    stages = _GEMINI
    deny = "deny"
    can_change_args = True

    def go_ahead(self, event: HookEvent, args: JsonObject | None, question: str | None) -> Answer:
        return Answer({} if args is None else _specific(event, tool_input=args))

    def replace_result(self, event: HookEvent, output: Any) -> Answer:
        for_model = output.get("llmContent", output) if isinstance(output, dict) else output
        return super().replace_result(event, "\n".join(texts_in(for_model)))

    def _refusal(self, event: HookEvent, why: str) -> JsonObject:
        return {"decision": self.deny, "reason": why}

    def _halt(self, event: HookEvent, why: str) -> JsonObject:
        # With `continue`, a denied prompt would be kept in the chat.
        return {} if event.stage == "prompt" else {"continue": False, "stopReason": why}


FORMATS: dict[str, Format] = {"claude-code": ClaudeCode(), "codex": Format(), "gemini": Gemini()}


def refusal(format_name: str, data: bytes, why: str) -> Answer:
    """The answer when there is no verdict. If the event cannot be told, it is exit status 2, which each agent obeys."""
    why = f"OpenBox refused this, because it could not be checked: {why.rstrip('.')}."
    try:
        agent = FORMATS[format_name]
        return agent.refuse(agent.read(data), why)
    except (KeyError, Unreadable, RecursionError):
        return Answer(exit_code=2, error=why)


def _specific(event: HookEvent, **fields: object) -> JsonObject:
    return {"hookSpecificOutput": {"hookEventName": event.name, **fields}}


def _emptied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in _SHAPE_KEYS and _is_tag(item) else _emptied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_emptied(item) for item in value[:1]]
    return "[withheld]" if isinstance(value, str) and value else value


def _is_tag(value: object) -> bool:
    return isinstance(value, str) and len(value) <= 24 and " " not in value
