"""Which tools are certain to be refused. This is advice for the model's tool list: the gate still judges every call."""

from collections.abc import Iterable

from ..policy import Policy
from ..store import Store, freezes, grants
from . import redaction
from .facts import session_tag
from .freezes import covers_identity, covers_tool
from .grants import sessions_of


class ToolFilter:
    """The policy, the freezes and the grants of one moment. Only making it reads the store."""

    def __init__(self, policy: Policy, store: Store, session_id: object, can_ask: bool, identity: str | None) -> None:
        self._policy, self._can_ask = policy, can_ask
        self._rules: set[str | None] = set()
        self._tools: set[str] = set()
        session = None if session_id is None else session_tag(store, "", session_id)
        sessions = sessions_of(store, session, session_id)
        with store.read() as tx:
            # Whether a freeze on a context will match is not known until the call.
            certain = (freeze for freeze in freezes.in_force(tx) if not freeze.context)
            self._frozen = [freeze for freeze in certain if covers_identity(freeze, identity or "")]
            if not can_ask:
                self._rules = {grant.rule_id for grant in grants.usable(tx, sessions, ())}
                self._tools = grants.tools_covered(tx, sessions)

    def __call__(self, names: Iterable[str]) -> set[str]:
        return set(filter(self._is_refused, names))

    def _is_refused(self, tool: str) -> bool:
        is_frozen = any(covers_tool(freeze, tool) for freeze in self._frozen)
        return is_frozen or not any(self._is_open(tool, way) for way in self._policy.ways_through(tool))

    def _is_open(self, tool: str, approvals_needed: frozenset[str]) -> bool:
        if self._can_ask or approvals_needed <= self._rules:
            return True
        return tool in self._tools or redaction.mask(self._policy, tool) in self._tools
