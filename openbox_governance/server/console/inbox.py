"""The inbox: the requests that wait, oldest first. An open page keeps its cards, whatever becomes of them."""

import re
from dataclasses import dataclass

from starlette.responses import Response

from ...engine.older_requests import index_older_requests
from ...engine.search_terms import folded
from ...store import approvals, waiting
from ...store.approvals import Request
from ..review import EVERYONE
from .cards import cards_of
from .visits import Visit, signed_in
from .voters import Voter

PAGE = 20
# How many matches one page reads, to count them and to find those that wait for its reader.
_MOST_MATCHES = 20_000
_MOST_CHARACTERS = 600
_MOST_TERMS = 10
FILTERS = ("q", "identity", "tool", "rule")
_STATUS = re.compile(r"status-([0-9a-f]{1,64})-(\d{1,9})", re.ASCII)


@dataclass(frozen=True, slots=True)
class Matches:
    """`places` has the time and id of each. With `is_cut`, more follow the last that was read, which is `last`."""

    places: list[tuple[int, str]]
    is_cut: bool = False
    last: str | None = None


@signed_in(*EVERYONE)
def inbox(visit: Visit) -> Response:
    query, voter = visit.request.query_params, Voter(visit)
    typed = {name: query.get(name, "").strip() for name in FILTERS}
    for_me, seen = bool(query.get("mine")) and visit.decides, revisions_shown(visit)
    is_filtered = for_me or any(typed.values())
    with visit.service.store.read() as tx:
        total, start = approvals.count_pending(tx), query.get("after", "")
        after = approvals.find(tx, start) if start.isalnum() else None
        unfiltered = [] if is_filtered else waiting.first(tx, after, 2 * PAGE + 1)
    problem = _problem_with(typed) or (start and not after and "That page is gone, so this is the first one.")
    if not is_filtered:
        found = Matches(unfiltered)
    else:
        found = Matches([]) if _problem_with(typed) else _matches(visit, typed, after, voter if for_me else None)
    ids = list(dict.fromkeys([*seen, *(approval_id for _, approval_id in found.places)]))[:PAGE]
    cards = cards_of(visit, ids, voter)
    last = max(((card.requested_at, card.id) for card in cards.values()), default=(0, ""))
    next_page = last[1] if found.places and found.places[-1] > last else found.last if found.is_cut else None
    about = {"total": total, "found": found if is_filtered else None, "next_page": next_page, "problem": problem}
    return visit.page("inbox", 200, ids=ids, cards=cards, seen=seen, typed=typed, for_me=for_me, **about)


def revisions_shown(visit: Visit) -> dict[str, int]:
    """On a refresh, each request that the page has, with the revision of the values that it shows."""
    return {part[1]: int(part[2]) for part in map(_STATUS.fullmatch, visit.shown) if part}


def _problem_with(typed: dict[str, str]) -> str | None:
    if any(len(text) > _MOST_CHARACTERS for text in typed.values()) or len(typed["q"].split()) > _MOST_TERMS:
        return f"Search for at most {_MOST_TERMS} words, and type at most {_MOST_CHARACTERS} characters in a field."
    if not all(typed[name].isprintable() for name in FILTERS[1:]):
        return "A filter holds a hidden character. Type it again."
    return None


def _matches(visit: Visit, typed: dict[str, str], after: Request | None, voter: Voter | None) -> Matches:
    index_older_requests(visit.service.store)
    # Only someone who sees the real values may search them, or a search would give them away.
    wanted = waiting.Wanted(folded(typed["q"]).split(), visit.decides, typed["identity"], typed["tool"], typed["rule"])
    with visit.service.store.read() as tx:
        rows = waiting.matching(tx, wanted, after, _MOST_MATCHES)
    places = [(at, id) for id, at, voters in rows if voter is None or voter.is_needed(voters)]
    return Matches(places, len(rows) == _MOST_MATCHES, rows[-1][0] if rows else None)
