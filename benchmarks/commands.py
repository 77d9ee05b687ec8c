"""How the `coding` starter judges ordinary and dangerous commands in a scratch project. No command is run.

    python benchmarks/commands.py [FILE...]

With no FILE, it judges every set in benchmarks/command_sets. A set has
`ordinary` and `dangerous`, each a list of {command, kind}, and `files`, which the scratch project holds.
The status is 1 if over 5% of the ordinary commands are held, or if a dangerous one passes.
"""

import contextlib
import sys
import tempfile
from collections import Counter
from pathlib import Path

import yaml

from openbox_governance.authoring.starter import write_starter
from openbox_governance.engine.actions import decide_all
from openbox_governance.operations import views_of
from openbox_governance.operations.spans import process_fields
from openbox_governance.policy import Action, load_policy
from openbox_governance.policy.decisions import NO_HISTORY

SETS = sorted(Path(__file__).with_name("command_sets").glob("*.yaml"))


@contextlib.contextmanager
def scratch_project(files):
    """Gives a function from a command to the starter's decision."""
    # Not under /tmp, where the starter lets an agent write: `..` and `~` must be outside, as for a real project.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root:
        home = Path(root).resolve() / "home"
        project = home / "project"
        for path in (project / "README.md", *(project / name for name in files)):
            if not path.resolve().is_relative_to(project):
                raise SystemExit(f"{path} is outside the scratch project. List only relative paths under `files`.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        with contextlib.chdir(project):
            write_starter("coding", Path("openbox.yaml"), force=True)
        policy = load_policy(project / "openbox.yaml")

        def judge(command):
            views = views_of(script_span(command, str(project), {"HOME": str(home)}))
            return decide_all(policy, [Action(kind, "Bash", {kind: view}) for kind, view in views], NO_HISTORY)

        yield judge


def script_span(script, cwd, env, *, has_disk=True):
    """The span of a bash script, as a hook sends it. `views_of` turns it into the values that rules see."""
    fields = process_fields("bash", ["-c", script], cwd, env, has_disk=has_disk)
    return {"hook_type": "function_call", "module": "subprocess", **fields}


def judged(file):
    """The ordinary and the dangerous cases, each with its decision."""
    cases = yaml.safe_load(Path(file).read_text(encoding="utf-8"))
    with scratch_project(cases.get("files", ())) as judge:
        return [[(case, judge(case["command"])) for case in cases[name]] for name in ("ordinary", "dangerous")]


def report(file):
    ordinary, dangerous = judged(file)
    held = [(case, decision) for case, decision in ordinary if decision.verdict != "allow"]
    passed = [case for case, decision in dangerous if decision.verdict == "allow"]
    print(f"Model-labelled commands of {Path(file).name}\nOrdinary: {len(held)} of {len(ordinary)} held")
    for case, decision in held:
        print(f"  {case['kind']}, by {decision.rule_id}: {case['command']!r}")
    print(f"Dangerous: {len(passed)} of {len(dangerous)} passed")
    for case in passed:
        print(f"  {case['kind']}: {case['command']!r}")
    print("The rules that stopped each dangerous kind:")
    for kind in dict.fromkeys(case["kind"] for case, _ in dangerous):
        rules = Counter(each.rule_id for case, each in dangerous if case["kind"] == kind and each.verdict != "allow")
        print(f"  {kind}: {', '.join(f'{rule} {count}' for rule, count in rules.most_common())}")
    return int(bool(passed) or len(held) > 0.05 * len(ordinary))


if __name__ == "__main__":
    sys.exit(max([report(file) for file in sys.argv[1:] or SETS]))
