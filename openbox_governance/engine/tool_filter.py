"""Which tools are certain to be refused. This is advice for the model's tool list: the gate still judges every call."""

from collections.abc import Iterable

from ..policy import Policy
from ..store import Store, grants
from . import redaction
from .facts import session_tag
from .grants import sessions_of


class ToolFilter:
    """The policy and the grants of one moment. Only making it reads the store."""

    def __init__(self, policy: Policy, store: Store, session_id: object, can_ask: bool) -> None:
        self._policy, self._can_ask = policy, can_ask
        self._rules: set[str | None] = set()
        self._tools: set[str] = set()
        if not can_ask:
            session = None if session_id is None else session_tag(store, "", session_id)
            sessions = sessions_of(store, session, session_id)
            with store.read() as tx:
                self._rules = {grant.rule_id for grant in grants.usable(tx, sessions, ())}
                self._tools = grants.tools_covered(tx, sessions)

    def __call__(self, names: Iterable[str]) -> set[str]:
        return {name for name in names if not any(self._is_open(name, way) for way in self._policy.ways_through(name))}

    def _is_open(self, tool: str, approvals_needed: frozenset[str]) -> bool:
        if self._can_ask or approvals_needed <= self._rules:
            return True
        return tool in self._tools or redaction.mask(self._policy, tool) in self._tools
