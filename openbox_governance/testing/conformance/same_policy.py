"""One policy file, the same calls, the same verdicts."""

from ...observe import VerdictGiven
from ..script import ScriptedCall, call
from .scenario import Scenario
from .suite import Trial, expect_equal, proves

POLICY = """\
version: 1
default: block
tools:
  lookup: {labels: [private]}
rules:
  - {id: known, tool: [lookup, pay, send], verdict: allow}
  - {id: big, tool: pay, when: args.amount > 100, verdict: require_approval}
  - {id: cap, tool: pay, limit: {sum: args.amount, max: 150}, when: args.amount <= 100, verdict: block}
  - {id: no-leak, tool: send, after: private, when: '!args.text.endsWith("@example.com")', verdict: block}
"""
_CALLS: list[tuple[ScriptedCall, str, str]] = [
    (call("send", text="a@elsewhere.test"), "allow", "known"),
    (call("lookup"), "allow", "known"),
    (call("send", text="a@elsewhere.test"), "block", "no-leak"),
    (call("pay", amount=100), "allow", "known"),
    (call("pay", amount=60), "block", "cap"),
    (call("pay", amount=500), "require_approval", "big"),
    (call("wipe"), "block", "default"),
]


@proves("One policy file gives the same verdicts")
async def same_policy(trial: Trial) -> None:
    (trial.folder / "openbox.yaml").write_text(POLICY)
    governance = trial.governance(
        policy=trial.folder / "openbox.yaml", on_tool_block="tell_model", on_approval="refuse"
    )
    heard: list[VerdictGiven] = []
    governance.subscribe(heard.append, types=[VerdictGiven])
    scenario = Scenario([*(made for made, _, _ in _CALLS), "Done."], dict.fromkeys(("send", "lookup", "pay", "wipe")))
    await trial.harness.run(governance, scenario)
    await governance.aclose()  # it delivers what the listener is still owed
    verdicts = [(given.tool, given.verdict, given.rule_id) for given in heard if given.stage == "tool"]
    expect_equal(verdicts, [(made.name, verdict, rule) for made, verdict, rule in _CALLS], "the verdicts")
    expect_equal(scenario.ran, ["send", "lookup", "pay"], "the calls that ran")
