"""The page of one run: what happened in it, a page of steps at a time, and the form that stops it."""

import hashlib
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...approvals import NotWaiting
from ...audit.outline import Node, outline
from ...audit.search import criteria_of, matching_ids
from ...audit.timeline import stops_of
from ...store import Transaction, run_records
from ...store.runs import Run
from .. import review
from ..review import EVERYONE
from ..service import Refused
from . import run_filters, timeline_rows
from .pages import run_link
from .timeline_rows import Row, read_rows
from .visits import Visit, signed_in

LONGEST_REASON = 500
# How many steps "Latest" shows, which leaves room for those still to come.
_LATEST = 20
_VIEWS: dict[str, Callable[[Node], bool]] = {
    "refused": lambda node: any(heading.is_refusal for heading in node.headings),
    "approvals": lambda node: any(heading.verdict == "require_approval" for heading in node.headings),
    "calls": lambda node: not node.attempts or not node.attempts[0].start.kind.startswith("operation"),
}


@dataclass(frozen=True, slots=True)
class _Place:
    """Where a page's steps stand among those of its view. `first` counts from 0, and the others are steps' keys."""

    first: int
    total: int
    next: str | None
    latest: str | None
    next_refusal: str | None


@signed_in(*EVERYONE)
def timeline(visit: Visit) -> Response:
    run = review.run_row(visit.service, visit.request.query_params.get("id", ""))
    if not visit.is_refresh:
        visit.service.chain.check(again=False)
    return _page(visit, run)


@signed_in("approver")
def stop(visit: Visit) -> Response:
    service, reason = visit.service, " ".join(visit.form.get("reason", "").split())
    run = review.run_row(service, visit.request.query_params.get("id", ""))
    if len(reason) > LONGEST_REASON or not reason.replace("\u200d", "").isprintable():
        return _page(visit, run, 400, f"It was not stopped. Give a reason of up to {LONGEST_REASON} plain characters.")
    with service.store.read() as tx:
        is_repeat = any(not each.is_freeze and each.by == visit.user.name for each in stops_of(tx, run))
    try:
        if not is_repeat:
            review.stop(service, visit.user, run.run_id, reason or None)
    except NotWaiting:
        return _page(visit, review.run_row(service, run.run_id), 409, "It was not stopped, since it had already ended.")
    return RedirectResponse(run_link(run.run_id), 303)


def _page(visit: Visit, run: Run, status: int = 200, problem: str | None = None) -> Response:
    chain = visit.service.chain
    broken = chain.result if chain.result and not chain.result.ok else None
    is_checking = chain.running
    with visit.service.store.read() as tx:
        family = [run, *run_records.descendants(tx, [run.run_id])]
        run_ids, stops = [each.run_id for each in family], stops_of(tx, run)
        size, is_open = run_records.count(tx, run_ids), any(each.ended_at is None for each in family)
        # Whatever happens in a run adds a record, so the same stamp means that there is nothing new to read.
        stamp = hashlib.sha256(ascii((size, run.status, stops, broken, is_checking)).encode()).hexdigest()[:10]
        # A longer run costs more to read, so it is read less often.
        frame = {"run": run, "stamp": stamp, "seconds": min(2 + size // 4000, 15) if is_open or is_checking else ""}
        if visit.shown.get("stamp") == stamp:
            return visit.page("run", 200, is_unchanged=True, **frame)
        steps = _steps(visit, tx, outline(tx, run), run_ids, broken.record_id if broken else None)
    if not (broken or visit.is_refresh) and any(row.entry.damaged for row in steps["rows"]):
        chain.check(again=True)  # the damage is newer than the last check
        frame["seconds"] = frame["seconds"] or 1
    return visit.page(
        "run",
        status,
        is_unchanged=False,
        stops=stops,
        broken=broken,
        is_broken_here=broken is not None and broken.run_id in run_ids,
        problem=problem,
        longest_reason=LONGEST_REASON,
        has_fields=timeline_rows.has_fields,
        **frame,
        **steps,
    )


def _steps(visit: Visit, tx: Transaction, top: Node, run_ids: list[str], broken_id: int | None) -> dict[str, Any]:
    """What the template needs for the timeline."""
    query, filters = visit.request.query_params, run_filters.of_calls(visit)
    every = list(top.below())
    views = {"": every} | {name: list(filter(test, every)) for name, test in _VIEWS.items()}
    view = query.get("show", "") if query.get("show") in views else ""
    nodes, mistake = views[view], None
    if filters:
        try:
            wanted = criteria_of(visit.service.store, review.runs_filter(run_filters.query_of(visit)))
            ids = matching_ids(tx, wanted, run_ids)
            nodes = [node for node in nodes if any(heading.id in ids for heading in node.headings)]
        except Refused as fault:
            filters, mistake = [], str(fault)
    if alone := "step" in query:
        if (place := _place_of(every, query["step"])) is None:
            raise Refused(404, "not_found", "This run has no such step.")
        nodes = [every[place]]
    limit = timeline_rows.ALONE if alone else timeline_rows.IN_A_LIST
    end = _place_of(nodes, query.get("before"))
    first = _place_of(nodes, query.get("from")) or 0
    asked = nodes[:end][::-1] if end else nodes[first:]
    summary, rows = read_rows(tx, top, asked, sees_content=visit.sees_content, limit=limit)
    if end:
        first, rows = end - len(rows), rows[::-1]

    def link(*, keep_view: bool = False, **changes: object) -> str:
        kept = [*filters, *([("show", view)] if view else [])] if keep_view else []
        return f"/runs/timeline?{urlencode([('id', top.run.run_id), *kept, *changes.items()])}"

    return {
        "summary": summary,
        "rows": rows,
        "place": _place(nodes, first, rows),
        "counts": {name: len(found) for name, found in views.items()},
        "view": view,
        "filters": filters,
        "mistake": mistake,
        "alone": alone,
        "link": link,
        "broken_step": None if (at := _place_of(every, f"r{broken_id}")) is None else every[at].key,
    }


def _place_of(nodes: list[Node], key: str | None) -> int | None:
    """The place of the node with this key, or of the step that the record of that name has since become part of."""
    if not key or not (named := re.fullmatch("[ar]([0-9]{1,19})", key)):
        return None
    record_id = int(named[1])
    exact = (at for at, node in enumerate(nodes) if node.id == record_id and node.key == key)
    holders = (at for at, node in enumerate(nodes) if any(heading.id == record_id for heading in node.headings))
    return next(itertools.chain(exact, holders), None)


def _place(nodes: list[Node], first: int, rows: list[Row]) -> _Place:
    rest = nodes[first + len(rows) :]
    if not rest:
        return _Place(first, len(nodes), None, None, None)
    refusal = next((node.key for node in rest if _VIEWS["refused"](node)), None)
    return _Place(first, len(nodes), rest[0].key, nodes[-_LATEST:][0].key, refusal)


ROUTES = [Route("/runs/timeline", timeline), Route("/runs/stop", stop, methods=["POST"])]
