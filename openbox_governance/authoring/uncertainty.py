"""Which verdicts depend on what the record does not hold."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from ..engine.actions import decide_all
from ..policy import Action, Decision, Facts, Policy
from ..policy.rules import DEFAULT_ID, VERDICTS, Rule
from ..store import Store
from ..store.records import Record
from .hidden import SCRIPT_EVENTS, Path, masks_script, unknown_where_hidden
from .written import Written, kept_policy, trigger

UNDECIDABLE = "undecidable"
# These functions accept `UNKNOWN`, so a condition that calls one may answer without the real value.
_CONVERTS = re.compile(r"\b(has_placeholder|string|type|vouched)\s*\(")
# A masked value of `context` still has its tag, which tells one account from another.
_TAGGED = re.compile(r"context\.\w+")
_rank = VERDICTS.index


@dataclass(frozen=True, slots=True)
class Witness:
    """A record whose verdict came from its own rules. `in_step`: the replay has so far gone as the record did."""

    record: Record
    in_step: bool


class Uncertainty:
    def __init__(self, policy: Policy, store: Store) -> None:
        self._written = Written(policy.text)
        self._kept = lru_cache(maxsize=64)(partial(kept_policy, store))
        self._without = lru_cache(maxsize=64)(self._written.without)
        self._reads = policy.reads
        self._unsure_limits: set[str] = set()
        self.erased = False
        """Whether a call has gone by that `after` and `limit` could not count."""

    def settle(
        self, decision: Decision, actions: list[Action], facts: Facts, witness: Witness | None, floor: str | None
    ) -> Decision:
        """Correct a decision that read placeholders as if they were real values. The result may be undecidable.

        `floor` is the verdict that another file is sure to give.
        """
        if masks_script(actions):
            doubts, decision = self._script_doubts(actions[0].tool), replace(decision, quorums=())
        else:
            doubts = {rule_id: why for action in actions for rule_id, why in self._doubts(action, facts)}
        cited = self._written.loaded.get(str(witness.record.rule_id)) if witness else None
        if self.erased and cited and _has_memory(cited) and self._shown(cited.id, witness):
            doubts[cited.id] = "it counts calls that were erased"
        if not doubts:
            return decision
        rest = decide_all(self._without(frozenset(doubts)), actions, facts)
        shown = {rule_id: self._shown(rule_id, witness) for rule_id in doubts}
        matches = [rest] if rest.rule_id not in (None, DEFAULT_ID) else []
        matches += [match for match in shown.values() if isinstance(match, Decision)]
        sure = max(matches, key=lambda match: _rank(match.verdict), default=rest)
        for rule_id, why in doubts.items():
            verdict = self._written.loaded[rule_id].verdict
            matters = _rank(verdict) > _rank(sure.verdict) if matches else verdict != sure.verdict
            if floor is not None and _rank(floor) >= max(_rank(verdict), _rank(sure.verdict)):
                continue
            if shown[rule_id] is None and matters:
                return replace(decision, verdict=UNDECIDABLE, rule_id=rule_id, reason=f"{why[0].upper()}{why[1:]}.")
        return replace(decision, verdict=sure.verdict, rule_id=sure.rule_id, reason=sure.reason)

    def _script_doubts(self, tool: str | None) -> dict[str, str]:
        rules = [
            rule
            for rule_id, rule in self._written.loaded.items()
            if any(self._written.alone(rule_id).judges(event, tool) for event in SCRIPT_EVENTS)
        ]
        self._unsure_limits.update(rule.id for rule in rules if rule.limit)
        return {rule.id: "it judges a shell script, a part of which is masked" for rule in rules}

    def _doubts(self, action: Action, facts: Facts) -> list[tuple[str, str]]:
        hidden: list[Path] = []
        read = {name: value for name, value in action.values.items() if self._reads(name)}
        unknown = replace(action, values={**action.values, **unknown_where_hidden(read, hidden)})
        if not hidden and not self._unsure_limits:
            return []
        found = []
        for rule_id, rule in self._written.loaded.items():
            alone = self._written.alone(rule_id)
            if alone.judges(action.event, action.tool) and (why := self._doubt(rule, action, unknown, hidden, facts)):
                found.append((rule_id, why))
                if rule.limit:
                    self._unsure_limits.add(rule_id)
        return found

    def _doubt(self, rule: Rule, action: Action, unknown: Action, hidden: list[Path], facts: Facts) -> str | None:
        per = rule.limit.per if rule.limit else None
        needed = [
            (expression, path, place)
            for expression in (rule.when, rule.limit.sum if rule.limit else None, per)
            if expression and not (expression is per and _TAGGED.fullmatch(expression.source))
            for path in expression.paths
            for place in hidden
            if path[: len(place)] == place[: len(path)]
        ]
        if not needed and rule.id not in self._unsure_limits:
            return None
        tried = self._written.alone(rule.id).decide(unknown if needed else action, facts)
        blind = any(len(place) < len(path) or _CONVERTS.search(reader.source) for reader, path, place in needed)
        # With a masked argument there is no line, and `has(process.line)` would answer without it.
        blind |= any(("process", "line") in reader.paths for reader, _, _ in needed)
        if needed and (blind or tried.verdict == "block"):
            _, path, place = needed[0]
            return f"it reads {'.'.join(max(path, place))}, which is masked or was not recorded"
        if rule.id in self._unsure_limits and tried.charges:
            return "its total depends on earlier values that are masked or were not recorded"
        return None

    def _shown(self, rule_id: str, witness: Witness | None) -> Decision | bool | None:
        """What the record shows of a rule that saw the real values: its match, False for none, or None."""
        rule = self._written.loaded[rule_id]
        if witness is None or (_has_memory(rule) and not witness.in_step):
            return None
        record = witness.record
        old = self._kept(record.body.get("policy", ""))
        if old.fields.get("tools") != self._written.fields.get("tools"):
            return None
        for old_id, twin in old.rules.items():
            if trigger(twin) != trigger(self._written.rules[rule_id]):
                continue
            was, said = old.loaded[old_id].verdict, record.body.get("reason", "")
            if record.rule_id == old_id:
                was_answered = old_id in record.body.get("answered", ())
                failed = (record.verdict != was and not was_answered) or "cannot be evaluated" in said
                return Decision("block", rule_id, said) if failed else rule.decision
            if record.rule_id in (None, DEFAULT_ID) or _rank(was) > _rank(str(record.verdict)):
                return False
        return None


def _has_memory(rule: Rule) -> bool:
    return bool(rule.after or rule.limit)
