"""The public names are frozen. `python -m tests.released.test_names` adds new ones to names.txt, and removes none."""

import asyncio
import dataclasses
import importlib
import inspect
import json
import re
from importlib import resources
from pathlib import Path

import typer.main
from agent_rt import AgentLoop

from openbox_governance import GovernanceBlockedError, GovernanceOptions, OpenBoxAgentRTGovernance, current_call
from openbox_governance.cli.app import app
from openbox_governance.policy import Action, load_policy
from openbox_governance.runtimes import Paused
from openbox_governance.server import api, protocol
from openbox_governance.testing import ScriptedModel
from tests.agents import AGENT, user

NAMES = Path(__file__).with_name("names.txt")
MODULES = [
    *("", ".approvals", ".freezes", ".observe", ".testing", ".testing.conformance", ".runtimes", ".runtimes.langchain"),
    *(".runtimes.openai4s", ".runtimes.openai_agents", ".runtimes.openprogram", ".runtimes.pydantic_ai"),
    ".runtimes.langgraph",
    ".runtimes.google_adk",
    *(".runtimes.anthropic", ".runtimes.openai"),
]
# Applications only read these, and the rest of their members belong to the kernel.
OPAQUE = ("RunState", "GovernanceOptions", "OpenBoxAgentRTOptions")
# What adapters share among themselves, and what a runtime's base class gives or asks for.
NOT_OURS = re.compile(
    r"\.(declared|engine_name|time_limit|validator|tool_names)\b|Governance(Capability|Middleware|Plugin)\."
)
# Documented names of modules that are otherwise internal.
SINGLE = ("policy.load_policy", "policy.Action", "hooks.db.GovernedConnection", "testing.fixtures.fake_core")
# What the docs promise of the objects that the API hands out. Their classes are internal, and may move.
SCOPE = "open close bound steps"
MEMBERS = {
    "activity()": f"{SCOPE} args result failure",
    "model_call()": f"{SCOPE} masked reply failure holds_text needs_usage is_answering",
    "run_scope()": f"{SCOPE} stopped pause approval_ids",
    "resume_scope()": f"{SCOPE} stopped pause approval_ids runtime_state",
    "RunState": "run_id workflow_id agent_name context parent",
    "current_call()": "run_id call_id tool",
    "gate()": "kind reason rule_id redacted constraints failed_guardrail unchecked metadata",
    "refusal": "action reason rule_id told",
    "Paused": "approval_id reason",
    "turn": "run_id reply result continuations accept stop pause continue_with",
    "govern_loop().run()": "run_id approval_ids",
    "load_policy()": "decide examples",
    "load_policy().decide()": "verdict rule_id reason",
}


async def handed_out():
    """One real object for each entry of MEMBERS."""
    policy = load_policy({"rules": []})
    found = {"load_policy()": policy, "load_policy().decide()": policy.decide(Action("tool", "look", {}))}
    rules = [{"id": name, "tool": name, "verdict": name} for name in ("block", "require_approval")]
    options = {"store": ":memory:", "on_approval": "pause", "on_tool_block": "tell_model"}
    async with OpenBoxAgentRTGovernance(policy={"rules": rules}, **options) as governance:
        found["run_scope()"] = scope = governance.run_scope(can_pause=True)
        async with scope as found["RunState"]:
            found["gate()"] = await governance.gate({"event_type": "SignalReceived", "signal_name": "ping"})
            async with governance.model_call("hi") as found["model_call()"]:
                pass
            async with governance.activity("look") as found["activity()"]:
                found["current_call()"] = current_call()
            for entry, tool in (("refusal", "block"), ("Paused", "require_approval")):
                try:
                    await governance.activity(tool, key="call").open()
                except (GovernanceBlockedError, Paused) as raised:
                    found[entry] = raised
            scope.pause({})
        found["resume_scope()"] = governance.resume_scope(found["RunState"].run_id, lambda state: None)
        async with found["resume_scope()"]:
            pass
        loop = governance.govern_loop(
            AgentLoop(ScriptedModel(["Hi"])), on_turn_end=lambda turn: found.update(turn=turn)
        )
        found["govern_loop().run()"] = await loop.run(AGENT, user())
    return found


def members():
    found = asyncio.run(handed_out())
    for entry, names in MEMBERS.items():
        yield from (f"member {entry}.{name}" for name in names.split() if hasattr(found[entry], name))


def python_names():
    for path in SINGLE:
        module, _, name = f"openbox_governance.{path}".rpartition(".")
        if hasattr(importlib.import_module(module), name):
            yield f"{module}.{name}"
    for suffix in MODULES:
        module = importlib.import_module(f"openbox_governance{suffix}")
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path
            if not getattr(value, "__module__", "").startswith("openbox_governance") or name in OPAQUE:
                continue
            if not inspect.isclass(value):
                yield from parameters(path, value)
            elif dataclasses.is_dataclass(value):
                yield from (f"{path}.{field.name}" for field in dataclasses.fields(value))
            else:
                for member, function in vars(value).items():
                    if not member.startswith("_"):
                        yield f"{path}.{member}"
                        yield from parameters(f"{path}.{member}", function)


def parameters(path, function):
    if inspect.isfunction(function):
        yield from (f"{path}({name})" for name in inspect.signature(function).parameters if name != "self")


def commands(command, path):
    yield path
    yield from (f"{path} {flag}" for option in command.params for flag in option.opts if flag.startswith("--"))
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def policy_keys(schema, path):
    if isinstance(schema, dict | list):
        for key, below in schema.items() if isinstance(schema, dict) else enumerate(schema):
            for name, described in below.items() if key == "properties" else ():
                yield f"{path} {name}"
                yield from policy_keys(described, f"{path} {name}")
            if key != "properties":
                yield from policy_keys(below, path)


def public_names():
    schema = json.loads(resources.files("openbox_governance.policy").joinpath("schema.json").read_text())
    return {
        *(name for name in python_names() if not NOT_OURS.search(name)),
        *members(),
        *(f"option {field.alias or name}" for name, field in GovernanceOptions.model_fields.items()),
        *commands(typer.main.get_command(app), "openbox-governance"),
        *(f"route {re.sub(':path', '', route.path)}" for route in (*protocol.ROUTES, *api.ROUTES)),
        *policy_keys(schema, "policy"),
    }


def test_no_public_name_has_gone_and_none_has_come_unlisted():
    frozen, found = set(NAMES.read_text().splitlines()), public_names()
    assert sorted(frozen - found) == [], "Programs rely on these."
    assert sorted(found - frozen) == [], "A new name is for good. If it is meant, list it."


if __name__ == "__main__":
    kept = NAMES.read_text().splitlines() if NAMES.exists() else []
    NAMES.write_text("".join(f"{name}\n" for name in sorted({*kept, *public_names()})))
