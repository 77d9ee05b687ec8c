"""Prints runs as a table or a tree. Every value goes in as `Text`, so none is read as markup."""

import json
from collections.abc import Iterator, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from ..audit import Judgement, RunSummary, RunTree, Step
from ..audit.policies import PolicyFile
from ..plain_text import visible

_SHORT = 100
_HEADINGS = ("Run", "Started (UTC)", "Agent", "Status", "Tools", "Refused", "Tokens", "Cost", "Identity", "Approved by")
_STYLES = {"allow": "green", "approved": "green", "used": "green", "require_approval": "yellow"}
_BOUNDS = ("run_started", "run_ended")


def print_runs(found: Sequence[RunSummary]) -> None:
    if not found:
        _print(Text("No runs match."))
        return
    table = Table(box=None, pad_edge=False)
    for heading in _HEADINGS:
        table.add_column(heading, overflow="fold")
    for run in found:
        # Eight characters tell random ids apart, but another SDK's ids may all begin alike.
        short = run.run_id[:8] if len(run.run_id) == 36 and run.run_id[14] == "4" else run.run_id
        agent = f"{run.agent} (sub-agent)" if run.parent_id else run.agent
        cells = (short, run.started_at[:19].replace("T", " "), agent, run.status, run.tool_calls, run.refusals)
        more = (run.tokens, _cost(run), run.identity, ", ".join(run.approved_by))
        table.add_row(*(Text(visible(str(cell))) for cell in (*cells, *more)))
    _print(table)


def print_tree(run: RunTree, *, full: bool = False) -> None:
    _print(_branch(run, None if full else _SHORT))


def _branch(node: RunTree | Step, width: int | None, above: tuple[PolicyFile, ...] = ()) -> Tree:
    """A run names the policy of its first step, and a step names its own only if that is another."""
    lines = [*(_run_lines(node.run, width) if isinstance(node, RunTree) else _step_lines(node, width))]
    if (files := _policies(node) or above) != above:
        names = (file.digest[:12] + (f" for {file.key_name}" if file.key_name else "") for file in files)
        lines.append(Text.assemble(("  policy: ", "dim"), visible(", ".join(names))))
    tree = Tree(Text("\n").join(lines))
    tree.children = [_branch(child, width, files) for child in node.children if not _says_nothing(child)]
    return tree


def _policies(node: RunTree | Step) -> tuple[PolicyFile, ...]:
    if isinstance(node, RunTree):
        return next(filter(None, map(_policies, node.children)), ())
    return tuple(dict.fromkeys((*node.start.policies, *(node.end.policies if node.end else ()))))


def _says_nothing(node: RunTree | Step) -> bool:
    return isinstance(node, Step) and node.kind in _BOUNDS and not node.error and not _is_notable(node.start)


def _is_notable(judgement: Judgement) -> bool:
    return judgement.verdict not in (None, "allow") or bool(judgement.reason or judgement.shadow)


def _run_lines(run: RunSummary, width: int | None) -> Iterator[Text]:
    yield Text(visible(f"{'Sub-agent' if run.parent_id else 'Run'} {run.run_id}: {run.status}"), "bold")
    usage = f"tool calls {run.tool_calls}, model calls {run.model_calls}, tokens {run.tokens}, cost {_cost(run)}"
    yield Text(visible(f"{run.agent}, identity {run.identity}, started {run.started_at}, {usage}"))
    if run.context:
        yield _value("context", run.context, width)


def _step_lines(step: Step, width: int | None) -> Iterator[Text]:
    title = Text.assemble((step.kind, "dim"))
    if step.name and step.kind != "prompt":
        title.append(f" {_shorten(step.name, width)}", "bold")
    if step.start.verdict:
        title.append("  ").append_text(_verdict(step.start))
    facts = ["erased" if step.erased else step.outcome]
    if step.duration_ms is not None and step.outcome != "not run":
        facts.append(f"{step.duration_ms:.0f} ms")
    if step.tokens is not None:
        facts.append(f"{step.tokens} tokens")
    if step.cost_usd is not None:
        facts.append(f"${step.cost_usd:.4f}")
    yield title.append(visible(f"  ({', '.join(filter(None, facts))})") if any(facts) else "")
    # A model call repeats the prompt, which has a line of its own.
    if step.input and (step.kind != "model" or width is None):
        yield _value("in", step.input, width)
    yield from _consequences(step.start)
    if step.output not in (None, ""):
        yield _value("out", step.output, width)
    if step.error and step.outcome != "not run":
        yield _value("error", step.error, width)
    if step.end is not None and _is_notable(step.end):
        yield Text("  result: ").append_text(
            _verdict(step.end) if step.end.verdict else Text(visible(step.end.reason or ""))
        )
        yield from _consequences(step.end)
    for label, judgement in (("input", step.start), ("output", step.end)):
        yield from (
            Text(f"  note on {label}: {caveat}", "yellow") for caveat in (judgement.caveats if judgement else ())
        )


def _consequences(judgement: Judgement) -> Iterator[Text]:
    if judgement.shadow is not None:
        yield Text("  in shadow: ").append_text(_verdict(judgement.shadow))
    for origin in judgement.origins:
        yield Text(visible(f"  {origin}"))
    for answer in judgement.answers:
        if answer.state == "used":
            continue
        said = f"{answer.state or 'erased'}{f' by {answer.by}' if answer.by else ''} at {answer.at}"
        yield Text(visible(f"  {said}{f': {answer.reason}' if answer.reason else ''}"), _style(answer.state))


def _verdict(judgement: Judgement) -> Text:
    rule = f" [{judgement.rule_id}]" if judgement.rule_id else ""
    return Text.assemble(
        (visible(str(judgement.verdict)), _style(judgement.verdict)),
        visible(f"{rule} {judgement.reason or ''}".rstrip()),
    )


def _style(verdict: str | None) -> str:
    return _STYLES.get(verdict or "", "red")


def _value(label: str, value: object, width: int | None) -> Text:
    return Text.assemble((f"  {label}: ", "dim"), _shorten(json.dumps(value, ensure_ascii=False), width))


def _shorten(text: str, width: int | None) -> str:
    return visible(text if width is None or len(text) <= width else f"{text[:width]}...")


def _cost(run: RunSummary) -> str:
    if not run.unpriced_calls:
        return f"${run.cost_usd:.4f}"
    return f"over ${run.cost_usd:.4f}" if run.cost_usd else "unknown"


def _print(shown: RenderableType) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # so that `grep` finds whole lines
    with console.capture() as capture:
        console.print(shown)
    text = "\n".join(line.rstrip() for line in capture.get().splitlines())
    print(text.encode(console.encoding, "backslashreplace").decode(console.encoding), flush=True)
