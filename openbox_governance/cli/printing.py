"""Prints runs as a table or a tree. Every value goes in as `Text`, so none is read as markup."""

import json
from collections.abc import Iterator, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from ..audit import RunSummary
from ..audit.listing import find_run
from ..audit.outline import Node, outline
from ..audit.policies import PolicyFile
from ..audit.timeline import read_entries
from ..audit.wording import REFUSALS, Entry, Fact
from ..plain_text import visible
from ..store import Store

_SHORT = 100
_HEADINGS = ("Run", "Started (UTC)", "Agent", "Status", "Tools", "Refused", "Tokens", "Cost", "Identity", "Approved by")
_STYLES = {
    **dict.fromkeys(("allow", "approved", "yes"), "green"),
    **dict.fromkeys(("require_approval", "waiting", "asked the user"), "yellow"),
    **dict.fromkeys(REFUSALS, "red"),
}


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
        cells = (short, _time(run.started_at), agent, run.shown_status, run.tool_calls, run.refusals)
        more = ("unknown" if run.is_session else run.tokens, _cost(run), run.identity, ", ".join(run.approved_by))
        table.add_row(*(Text(visible(str(cell))) for cell in (*cells, *more)))
    _print(table)


def print_run(store: Store, prefix: str, *, full: bool = False) -> None:
    """A run names the policy of its first step, and a step names its own only if that is another."""
    with store.read() as tx:
        top = outline(tx, find_run(tx, prefix))
        nodes = list(top.below())
        summary, entries = read_entries(tx, top, nodes)
    width = None if full else _SHORT
    files = next(filter(None, (entries[node].policies for node in nodes)), ())
    has_context = summary.context and summary.context != {"session_id": summary.run_id}
    context = [_fact(Fact("context", values=(summary.context,)), width)] if has_context else []
    lines = [*_run_lines(summary), *context, *_policy_lines(files, ())]
    placed: dict[Node | None, tuple[Tree, tuple[PolicyFile, ...]]] = {top: (Tree(Text("\n").join(lines)), files)}
    for node in nodes:
        entry, (branch, above) = entries[node], placed[node.parent]
        if entry.kind not in ("run started", "run ended") or entry.facts or entry.damaged:
            lines = [*_entry_lines(entry, width), *_policy_lines(entry.policies, above)]
            branch = branch.add(Text("\n").join(lines))
        placed[node] = branch, entry.policies or above
    _print(placed[top][0])


def _policy_lines(files: tuple[PolicyFile, ...], above: tuple[PolicyFile, ...]) -> Iterator[Text]:
    if files and files != above:
        names = (file.digest[:12] + (f" for {file.key_name}" if file.key_name else "") for file in files)
        yield Text.assemble(("  policy: ", "dim"), visible(", ".join(names)))


def _run_lines(run: RunSummary) -> Iterator[Text]:
    kind = "Sub-agent" if run.parent_id else "Session" if run.is_session else "Run"
    yield Text(visible(f"{kind} {run.run_id}: {run.shown_status}"), "bold")
    calls = f"tool calls {run.tool_calls}, model calls {run.model_calls}, refused {run.refusals}"
    usage = f"{calls}, tokens {run.tokens}, cost {_cost(run)}"
    if run.is_session:
        usage = f"tool calls {run.tool_calls}, refused {run.refusals}, model calls not seen"
    yield Text(visible(f"{run.agent}, identity {run.identity}, started {_time(run.started_at)} UTC, {usage}"))


def _entry_lines(entry: Entry, width: int | None) -> Iterator[Text]:
    yield from _run_lines(entry.run) if entry.run else [_title(entry)]
    for record_id in entry.damaged:
        yield Text(f"  Record {record_id} is damaged or was changed. Run `openbox-governance audit verify`.", "red")
    # A model call repeats the prompt, which has a line of its own.
    yield from (_fact(fact, width) for fact in entry.facts if fact.label != "prompt" or width is None)


def _title(entry: Entry) -> Text:
    title = Text.assemble((visible(entry.kind), "dim"))
    if entry.name:
        title.append(f" {visible(entry.name)}", "bold")
    for label, state in (("", entry.state), ("its result: ", entry.result_state)):
        if state:
            title.append(f"  {label}").append(visible(state), _STYLES.get(state))
    status = entry.http_status and f"HTTP {entry.http_status}"
    about = [str(each) for each in (entry.outcome, status, *entry.measures) if each]
    return title.append(f"  ({', '.join(about)})" if about else "")


def _fact(fact: Fact, width: int | None) -> Text:
    line = Text.assemble((f"  {fact.label}:", "dim"))
    if fact.state:
        line.append(" ").append(visible(fact.state), _STYLES.get(fact.state))
    # A reason is shown whole, since it says what to do. An error or an edit can be as long as any value.
    said = fact.said and _shorten(fact.said, None if fact.state or fact.label == "origin" else width and 3 * width)
    parts = (
        fact.rule_id and f"[{fact.rule_id}]",
        fact.by and f"by {fact.by}",
        fact.at and f"at {_time(fact.at)} UTC{':' if said else ''}",
        fact.note,
    )
    values = (_shorten(json.dumps(value, ensure_ascii=False), width) for value in fact.values)
    request = fact.approval_id and visible(f"(request {fact.approval_id})")
    for part in filter(None, (*(visible(part) for part in parts if part), said, *values, request)):
        line.append(f" {part}")
    return line


def _time(at: str) -> str:
    return at[:19].replace("T", " ")


def _shorten(text: str, width: int | None) -> str:
    return visible(text if width is None or len(text) <= width else f"{text[:width]}...")


def _cost(run: RunSummary) -> str:
    if not (run.unpriced_calls or run.is_session):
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
