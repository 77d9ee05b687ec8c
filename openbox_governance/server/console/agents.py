"""The page of agents: what each is doing, and the freezes in force."""

import hashlib
from dataclasses import dataclass

from starlette.responses import Response
from starlette.routing import Route

from ...engine.freezes import covers_identity
from ...store import Store, agents, approvals, freezes, keys
from ...store.freezes import StoredFreeze
from ..review import EVERYONE
from .freezing import lifted_freeze, shown_freeze
from .paging import page_of
from .visits import Visit, signed_in

PAGE = 30
FREEZES_PAGE = 20


@dataclass(frozen=True, slots=True)
class _Agent:
    """`frozen_by` stops all its work. With `is_partly_frozen`, some freeze stops a part of it."""

    row_id: str
    name: str
    kind: str
    last_event: int | None
    open_runs: int
    waiting: int
    frozen_by: StoredFreeze | None
    is_partly_frozen: bool


@signed_in(*EVERYONE)
def agents_page(visit: Visit) -> Response:
    store, query = visit.service.store, visit.request.query_params
    kinds, search = _identities(store), query.get("name", "").strip()
    with store.read() as tx:
        in_force, waiting = freezes.in_force(tx)[::-1], approvals.count_pending(tx)
        latest = agents.latest_events(tx)
    # By name, which no event changes.
    names = sorted((name for name in kinds if search.casefold() in name.casefold()), key=lambda it: (it.casefold(), it))
    on_page, after = page_of(names, query.get("after"), PAGE)
    listed, older = page_of(in_force, query.get("freezes"), FREEZES_PAGE)
    shown = [shown_freeze(visit, freeze) for freeze in listed]
    has_new = False
    if visit.is_refresh:
        # An open page keeps the rows that it has, whatever has come or gone since.
        has_new = any(_row_id(name) not in visit.shown for name in on_page)
        on_page = [name for name in names if _row_id(name) in visit.shown]
        by_id, fresh = {freeze.id: freeze for freeze in in_force}, {freeze.id for freeze in listed}
        had = [part.removeprefix("freeze-") for part in visit.shown if part.startswith("freeze-")]
        for freeze_id in (each for each in had[: 10 * FREEZES_PAGE] if each not in fresh):
            kept = shown_freeze(visit, by_id[freeze_id]) if freeze_id in by_id else lifted_freeze(visit, freeze_id)
            shown += [kept] if kept else []
    return visit.page(
        "agents",
        agents=[_agent(store, name, kinds[name], latest.get(name), in_force) for name in on_page],
        total=len(kinds),
        waiting=waiting,
        search=search,
        after=after,
        has_new=has_new,
        freezes=shown,
        freeze_count=len(in_force),
        older=older,
        everything=next((it for it in in_force if it.agent is None and _stops_all_work(it)), None),
    )


def _identities(store: Store) -> dict[str, str]:
    """Each identity that has a key or has had a run, with how it reaches the store."""
    with store.read() as tx:
        seen, issued = freezes.identities(tx), [key for key in keys.every(tx) if key.role == "agent"]
    revoked = {key.name for key in issued}
    kinds = {name: "Key revoked" if name in revoked else "Embedded" for name in seen}
    return kinds | {key.name: "Key" for key in issued if key.revoked_at is None}


def _agent(store: Store, name: str, kind: str, latest: int | None, in_force: list[StoredFreeze]) -> _Agent:
    with store.read() as tx:
        last = max(filter(None, (latest, agents.last_event(tx, name))), default=None)
        counts = agents.count_open_runs(tx, name), agents.count_waiting(tx, name)
    over = [freeze for freeze in in_force if covers_identity(freeze, name)]
    whole = sorted(filter(_stops_all_work, over), key=lambda freeze: freeze.agent is None)
    is_partly_frozen = any(freeze.agent is not None for freeze in over)
    return _Agent(_row_id(name), name, kind, last, *counts, whole[0] if whole else None, is_partly_frozen)


def _stops_all_work(freeze: StoredFreeze) -> bool:
    return freeze.tool is None and not freeze.context


def _row_id(name: str) -> str:
    return f"agent-{hashlib.sha256(ascii(name).encode()).hexdigest()[:16]}"


ROUTES = [Route("/agents", agents_page)]
