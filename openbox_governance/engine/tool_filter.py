"""Which tools are certain to be refused. This is advice for the model's tool list: the gate still judges every call."""

from collections.abc import Iterable

from ..policy import Policy
from ..store import Store
from . import grants, redaction
from .facts import session_tag


def refused_tools(policy: Policy, store: Store, names: Iterable[str], session_id: object, can_ask: bool) -> set[str]:
    ways = {name: policy.ways_through(name) for name in names}
    doubtful = {name: needs for name, needs in ways.items() if not needs or (not can_ask and all(needs))}
    if not any(doubtful.values()):
        return set(doubtful)
    session = None if session_id is None else session_tag(store, "", session_id)
    with store.read() as tx:
        given = grants.usable(store, tx, session, session_id)
    rules, tools = {grant.rule_id for grant in given}, {grant.tool for grant in given}
    return {
        name
        for name, needs in doubtful.items()
        if not any(need <= rules or name in tools or redaction.mask(policy, name) in tools for need in needs)
    }
