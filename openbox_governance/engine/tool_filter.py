"""Which tools are certain to be refused. This is advice for the model's tool list: the gate still judges every call."""

from collections.abc import Iterable

from ..policy import Policy
from ..store import Store, grants
from . import redaction
from .facts import session_tag
from .grants import sessions_of


def refused_tools(policy: Policy, store: Store, names: Iterable[str], session_id: object, can_ask: bool) -> set[str]:
    ways = {name: policy.ways_through(name) for name in names}
    doubtful = {name: needs for name, needs in ways.items() if not needs or (not can_ask and all(needs))}
    if not any(doubtful.values()):
        return set(doubtful)
    session = None if session_id is None else session_tag(store, "", session_id)
    sessions = sessions_of(store, session, session_id)
    spellings = {name: {name, redaction.mask(policy, name)} for name, needs in doubtful.items() if needs}
    with store.read() as tx:
        rules = {grant.rule_id for grant in grants.usable(tx, sessions, ())}
        granted = {
            name
            for name, tools in spellings.items()
            if any(tool.isprintable() and grants.any_for_tool(tx, sessions, tool) for tool in tools)
        }
    return {
        name for name, needs in doubtful.items() if name not in granted and not any(need <= rules for need in needs)
    }
