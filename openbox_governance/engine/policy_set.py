"""The policy files of one engine: the base, and on a server those of single agents."""

from collections.abc import Mapping

from ..policy import Policy
from ..store import Store, Transaction, policies, policy_states, runs
from . import policy_changes
from .kept_policies import layered
from .policies import LivePolicy, Loaded


class PolicySet:
    """A policy's text is in the store, and its change in the record, before anything is judged by it."""

    def __init__(self, store: Store, base: LivePolicy, by_key_name: Mapping[str, LivePolicy]) -> None:
        self._store = store
        self.files = {"": base, **by_key_name}
        self._key_names = {runs.owner_of(name): name for name in by_key_name}
        self._embedded = base.path and policy_changes.source_of_file(base.path)
        # Whether agents may fetch their policy, to decide by it themselves.
        self.is_shared = False
        self._noted: dict[str | None, Loaded] = {}
        self._pairs: dict[str, tuple[Policy, Policy, Policy]] = {}

    def of(self, owner: str) -> Policy:
        base = self._current("", policy_states.SERVER if owner else self._embedded)
        if (name := self._key_names.get(owner)) is None:
            return base
        own = self._current(name, policy_changes.source_of_agent(name))
        pair = self._pairs.get(name)
        if pair is None or pair[0] is not base or pair[1] is not own:
            both = layered(base, name, own)
            with self._store.write() as tx:
                policies.keep(tx, both.digest, both.text)
            self._pairs[name] = pair = (base, own, both)
        return pair[2]

    def may_have_shared(self, tx: Transaction, digest: str, key_name: str) -> bool:
        """Whether this key can have fetched the policy with this digest, now or before a change."""
        if not (self.is_shared and policies.has(tx, digest)):
            return False
        return (layers := policies.layers_of(tx, digest)) is None or layers.key_name == key_name

    def refresh(self) -> None:
        """A server takes up every file that has changed, whether or not an agent is asking."""
        self._current("", policy_states.SERVER)
        for name in self._key_names.values():
            self._current(name, policy_changes.source_of_agent(name))

    def _current(self, name: str, source: str | None) -> Policy:
        live = self.files[name]
        live.current()
        if (loaded := live.state) is not self._noted.get(source):
            with self._store.write() as tx:
                policy_states.lock(tx)
                loaded = live.state  # again, or a slow thread could record an older state after a newer one
                policy_changes.note(tx, source, live.path, loaded)
                if source == policy_states.SERVER and source not in self._noted:
                    policy_changes.note_removed(tx, self.files)
            self._noted[source] = loaded
        return loaded.policy
