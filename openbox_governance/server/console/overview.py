"""The overview: what the rules did over time, and the state of the audit chain."""

from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlencode

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...audit import head
from ...audit.rule_counts import RuleCounts, Series, count_rules
from ...protocol.verdicts import is_freeze
from ...store.clock import as_datetime
from ...store.damage import unless_damaged
from ...store.queries import NO_RULE
from ..review import EVERYONE
from ..service import Refused
from .paging import page_of
from .visits import Visit, signed_in

PAGE = 15


@dataclass(frozen=True, slots=True)
class _Period:
    label: str
    step_seconds: int
    steps: int
    step_name: str


_PERIODS = {
    "1h": _Period("Hour", 120, 30, "2 minutes"),
    "24h": _Period("24 hours", 3600, 24, "an hour"),
    "7d": _Period("7 days", 6 * 3600, 28, "6 hours"),
    "30d": _Period("30 days", 86400, 30, "a day in UTC"),
    "90d": _Period("90 days", 3 * 86400, 30, "3 days"),
}
_USUAL = "24h"


@dataclass(frozen=True, slots=True)
class _Row:
    """`links` lead to the calls of each step that has any, and `link` to them all."""

    series: Series
    counts: list[int]
    link: str
    links: dict[int, str]
    is_freeze: bool


@signed_in(*EVERYONE)
def overview(visit: Visit) -> Response:
    service, query = visit.service, visit.request.query_params
    if (name := query.get("period", "").strip() or _USUAL) not in _PERIODS:
        raise Refused(400, "bad_request", f"That is not a period. Use one of: {', '.join(_PERIODS)}.")
    if not visit.is_refresh:  # or a page that is left open would have the whole record read again and again
        service.chain.check(again=False)
    chain_head, period = None, _PERIODS[name]
    with unless_damaged():
        chain_head = head(service.store)
    about = {"chain": service.chain, "head": chain_head, "periods": _PERIODS, "period": name}
    if visit.is_refresh:  # only the state of the chain is live
        return visit.page("overview", 200, counted=None, **about)
    counted = count_rules(service.store, period.step_seconds, period.steps)
    totals: Counter[str] = Counter()
    for series, counts in counted.counts.items():
        totals["shadow" if series.is_shadow else series.verdict] += sum(counts)
    shown, after = page_of(list(counted.counts), query.get("after"), PAGE)
    rows = [_row(counted, series) for series in shown]
    return visit.page("overview", 200, counted=counted, totals=totals, rows=rows, after=after, **about)


@signed_in(*EVERYONE)
def verify_again(visit: Visit) -> Response:
    visit.service.chain.check(again=True)
    return RedirectResponse(visit.link(), 303)


def _row(counted: RuleCounts, series: Series) -> _Row:
    def link(first: int, end: int | None) -> str:
        times = {
            name: f"{as_datetime(counted.since + step * counted.step):%Y-%m-%dT%H:%MZ}"
            for name, step in (("since", first), ("until", end))
            if step is not None
        }
        rule = {"rule": series.rule_id or NO_RULE}
        return f"/runs?{urlencode(rule | {'shadow' if series.is_shadow else 'verdict': series.verdict} | times)}"

    counts = counted.counts[series]
    links = {step: link(step, step + 1) for step, count in enumerate(counts) if count}
    return _Row(series, counts, link(0, None), links, is_freeze(series.rule_id))


ROUTES = [Route("/overview", overview), Route("/overview", verify_again, methods=["POST"])]
