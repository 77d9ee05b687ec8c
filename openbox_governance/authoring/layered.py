"""What a replay judges by: the policy to try in place of the base, with each agent's own file still on top."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from ..engine.actions import decide_all
from ..engine.kept_policies import kept_policy, layered
from ..policy import Action, Decision, Facts, Policy
from ..policy.layers import Layer, LayeredPolicy, layers_of, refuse_agents_ids, stricter_of
from ..store import Store, policies, runs
from ..store.records import Record
from .uncertainty import UNDECIDABLE, Uncertainty, Witness

_OTHER_FILE = " a rule of the other file"  # no id starts with a space


class Candidates:
    """`policy_for` has, by key name, files to try in place of those that the record names."""

    def __init__(self, base: Policy, policy_for: Mapping[str, Policy], store: Store) -> None:
        refuse_agents_ids(base, policy_for)
        self._base, self._store = base, store
        self._given = {runs.owner_of(name): layered(base, name, own) for name, own in policy_for.items()}
        self._over_base = lru_cache(maxsize=64)(self._with_recorded_file)
        self._layers = lru_cache(maxsize=64)(self._read_layers)
        self._uncertainties: dict[tuple[str, str], Uncertainty] = {}
        self.erased = False
        """Whether a call has gone by that `after` and `limit` could not count."""

    def policy_for(self, record: Record, owner: str) -> Policy:
        return self._given.get(owner) or self._over_base(record.body["policy"])

    def settle(
        self, policy: Policy, decision: Decision, actions: list[Action], facts: Facts, witness: Witness | None
    ) -> Decision:
        """As `Uncertainty.settle`, for each file alone. A doubt is void if the other file is surely as strict."""

        def alone(layer: Layer, floor: str | None = None) -> Decision:
            its_actions, its_facts = [layer.action(action) for action in actions], layer.facts(facts)
            its = decide_all(layer.policy, its_actions, its_facts) if isinstance(policy, LayeredPolicy) else decision
            seen = witness and self._seen_by(layer, witness)
            return layer.qualified(self._uncertainty(layer).settle(its, its_actions, its_facts, seen, floor))

        layers = layers_of(policy)
        found = [alone(layer) for layer in layers]
        if len(layers) == 1:
            return found[0]
        if sure := [each.verdict for each in found if each.verdict != UNDECIDABLE]:
            pairs = zip(layers, found, strict=True)
            found = [alone(layer, sure[0]) if each.verdict == UNDECIDABLE else each for layer, each in pairs]
        settled = next((each for each in found if each.verdict == UNDECIDABLE), None) or stricter_of(*found)
        return replace(decision, verdict=settled.verdict, rule_id=settled.rule_id, reason=settled.reason)

    def _uncertainty(self, layer: Layer) -> Uncertainty:
        if (key := (layer.name, layer.policy.digest)) not in self._uncertainties:
            self._uncertainties[key] = Uncertainty(layer.policy, self._store)
        self._uncertainties[key].erased = self.erased
        return self._uncertainties[key]

    def _seen_by(self, layer: Layer, witness: Witness) -> Witness | None:
        """The record as if only this file had judged. None if the agent had no file then."""
        record = witness.record
        if (layers := self._layers(record.body.get("policy", ""))) is None:
            return None if layer.name else witness
        prefix = layer.qualify("")

        def local(rule_id: str) -> str:
            return rule_id.removeprefix(prefix) if rule_id.startswith(prefix) else _OTHER_FILE

        answered = [local(rule_id) for rule_id in record.body.get("answered", ())]
        body = record.body | {"policy": layers.own if layer.name else layers.base, "answered": answered}
        return replace(witness, record=replace(record, rule_id=record.rule_id and local(record.rule_id), body=body))

    def _read_layers(self, digest: str) -> policies.Layers | None:
        with self._store.read() as tx:
            return policies.layers_of(tx, digest)

    def _with_recorded_file(self, digest: str) -> Policy:
        if (layers := self._layers(digest)) is None:
            return self._base
        refuse_agents_ids(self._base, [layers.key_name])
        with self._store.read() as tx:
            own = kept_policy(tx, layers.own)
        return layered(self._base, layers.key_name, own) if own else self._base
