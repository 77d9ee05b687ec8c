"""The form that adds a freeze, and the page of one freeze, where it is lifted."""

import re
from dataclasses import dataclass

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...approvals import NotWaiting
from ...audit import AuditError
from ...audit.filters import read_context
from ...engine.freezing import likely_mistakes
from ...freezes import Freezes
from ...store import damage, freezes
from ...store.freezes import StoredFreeze
from ...store.records import Record
from ..review import EVERYONE
from ..service import Refused
from .excerpts import shortened
from .values import as_typed
from .visits import Visit, signed_in

_FIELDS = ("agent", "tool", "context", "reason", "all")
_LONGEST_CONTEXT = 4000


@dataclass(frozen=True, slots=True)
class Lift:
    by: object
    at: int
    reason: object


@dataclass(frozen=True, slots=True)
class ShownFreeze:
    """A freeze as this person may see it. `context` has a phrase for each value. A lifted one comes from the record."""

    id: str
    agent: str | None
    tool: str | None
    context: list[str]
    reason: str | None
    by: str
    at: int
    lift: Lift | None = None


def shown_freeze(visit: Visit, freeze: StoredFreeze, lift: Lift | None = None) -> ShownFreeze:
    """The values of a context are real, so only an approver sees them."""
    context = [
        shortened(f"{name}={as_typed(value)}" if visit.decides and not lift else f"{name}=…", 200)
        for name, value in freeze.context.items()
    ]
    reason: str | None = freeze.reason
    if not visit.sees_content:
        context, reason, lift = ["…"] * bool(context), None, lift and Lift(lift.by, lift.at, None)
    return ShownFreeze(freeze.id, freeze.agent, freeze.tool, context, reason, freeze.added_by, freeze.added_at, lift)


def lifted_freeze(visit: Visit, freeze_id: str) -> ShownFreeze | None:
    added, lifted = (_record(visit, freeze_id, did) for did in ("frozen", "lifted"))
    if lifted is None or not (lift := lifted.body):
        return None
    first = added.body if added else {}
    about = (lift["agent"], lift["tool"], dict.fromkeys(lift["context"]))
    freeze = StoredFreeze(freeze_id, *about, first.get("reason", ""), first.get("by", ""), (added or lifted).at)
    return shown_freeze(visit, freeze, Lift(lift["by"], lifted.at, lift.get("reason")))


@signed_in("approver")
def freeze_form(visit: Visit) -> Response:
    query = visit.request.query_params
    return visit.page("freeze_form", typed={name: query.get(name, "") for name in _FIELDS}, problem=None)


@signed_in("approver")
def add(visit: Visit) -> Response:
    typed = {name: visit.form.get(name, "") for name in _FIELDS}
    agent, tool, reason = (typed[name].strip() or None for name in ("agent", "tool", "reason"))
    try:
        context, is_all = _context(typed["context"]), typed["all"] == "yes"
        if not (agent or tool or context or is_all):
            raise ValueError("name an agent, a tool or a context")
        added = Freezes(visit.service.store).add(
            by=visit.user.name, reason=reason, agent=agent, tool=tool, context=context, all=is_all
        )
    except (ValueError, AuditError) as fault:
        kept = {name: text[:_LONGEST_CONTEXT] for name, text in typed.items()}
        return visit.page("freeze_form", 400, typed=kept, problem=f"Nothing was frozen: {str(fault).rstrip('.')}.")
    # The same selectors twice make one freeze, so a second tap comes to the same page.
    return RedirectResponse(f"/agents/freezes/{added.id}", 303)


@signed_in(*EVERYONE)
def freeze_page(visit: Visit) -> Response:
    return _page_of_freeze(visit, None)


@signed_in("approver")
def lift(visit: Visit) -> Response:
    freeze_id, reason = visit.request.path_params["id"], visit.form.get("reason", "").strip() or None
    try:
        Freezes(visit.service.store).lift(freeze_id, by=visit.user.name, reason=reason)
    except NotWaiting:
        # A second tap, or a colleague, has done what was asked for.
        if _record(visit, freeze_id, "lifted") is None:
            raise Refused(404, "not_found", "There is no such freeze.") from None
    except ValueError as fault:
        return _page_of_freeze(visit, f"It was not lifted: {fault}.")
    return RedirectResponse(f"/agents/freezes/{freeze_id.removeprefix('freeze:')}", 303)


def _page_of_freeze(visit: Visit, problem: str | None) -> Response:
    store, freeze_id = visit.service.store, visit.request.path_params["id"]
    with store.read() as tx:
        in_force = freezes.in_force(tx)
    kept = next((each for each in in_force if each.id == freeze_id), None)
    if (freeze := shown_freeze(visit, kept) if kept else lifted_freeze(visit, freeze_id)) is None:
        raise Refused(404, "not_found", "No such freeze is in force, and no record of one can be read.")
    return visit.page(
        "freeze",
        400 if problem else 200,
        freeze=freeze,
        warnings=list(likely_mistakes(store, kept)) if kept and visit.sees_content else [],
        others=len(in_force) - bool(kept),
        problem=problem,
        typed=visit.form.get("reason", "")[:_LONGEST_CONTEXT],
    )


def _context(text: str) -> dict[str, str]:
    """One NAME=VALUE on each line. A stray space would make the freeze match nothing."""
    if len(text) > _LONGEST_CONTEXT:
        raise ValueError(f"the context is longer than {_LONGEST_CONTEXT:,} characters")
    lines = filter(str.strip, text.splitlines())
    return read_context("".join(part.strip() for part in line.partition("=")) for line in lines)


def _record(visit: Visit, freeze_id: str, did: str) -> Record | None:
    if re.fullmatch("[0-9a-f]{12}", freeze_id):
        with visit.service.store.read() as tx:
            return damage.find_sound(tx, "", f"freeze {freeze_id} {did}")
    return None


ROUTES = [
    Route("/agents/freeze", freeze_form),
    Route("/agents/freeze", add, methods=["POST"]),
    Route("/agents/freezes/{id}", freeze_page),
    Route("/agents/freezes/{id}/lift", lift, methods=["POST"]),
]
