"""Draft the policy that allows what recorded runs did, and no more."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import yaml
from openbox_core.errors import OpenBoxError

from ..audit import Filter, search
from ..audit.reading import event_of, identities_in
from ..audit.search import Progress
from ..engine.actions import actions_of
from ..policy.errors import did_you_mean
from ..policy.rules import DEFAULT_ID
from ..protocol.detached import work_in
from ..protocol.reading import read_event
from ..store import Store, records
from ..store.records import Record
from .evidence import OPERATIONS, Evidence
from .hidden import SCRIPT_EVENTS, first_mask, masks_host, masks_script
from .quoting import literal, one_of
from .written import Fields, Written, kept_policy

_PLAIN_NAME = re.compile(r"\w[\w.:/-]*", re.ASCII)
_WORK = {"http": "hosts", "db": "database verbs", "file": "folders", "process": "programs"}
_HEADER = """\
# A draft from {calls:,} recorded tool calls. It allows what they did and blocks the rest, so read it and widen
# what is too tight. `openbox-governance policy replay FILE` shows what an edit changes.
"""


class NothingToLearn(OpenBoxError):
    """No recorded tool call went ahead."""


def draft_policy(store: Store, wanted: Filter, progress: Progress | None = None) -> str:
    tools: dict[str, Evidence] = defaultdict(Evidence)
    digests: dict[str, None] = {}
    identity_of = identities_in(store)
    for record in search(store, replace(wanted, kinds=("tool", "operation")), progress):
        if _went_ahead(store, record):
            digests[record.body["policy"]] = None
            _see(record, identity_of(record) or "", tools)
    notes = [f"{literal(name)} has a masked name, and is left out." for name in tools if first_mask(name) is not None]
    tools = {name: tools[name] for name in sorted(tools) if first_mask(name) is None}
    calls = sum(seen.calls for seen in tools.values())
    if not calls:
        raise NothingToLearn("No recorded tool call went ahead. Run the agent first, or widen the filters.")
    policies = [kept_policy(store, digest) for digest in digests]
    settings = _kept_settings(policies)
    labels = {label for policy in policies for label in policy.policy.tools.all_labels}
    rules = _distinct(_kept_rules(policies))
    everyone = {identity for seen in tools.values() for identity in seen.identities}
    for name, seen in tools.items():
        rules += _rules_for(name, seen, _callers(seen, everyone), policies, labels, notes)
    for event, work in _WORK.items():
        rule: Fields = {"id": f"no-other-{event}", "event": event}
        if users := [name for name, seen in tools.items() if event in seen.places]:
            rule["when"] = f"!({one_of('tool', users)})"
        rules.append(rule | {"verdict": "block", "reason": f"This tool was not seen to use any {work}."})
    fields = {"version": 1, "default": "block", **settings, "rules": _with_own_ids(rules)}
    text = yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6)
    return _HEADER.format(calls=calls) + "".join(f"# {note}\n" for note in notes) + text


def _went_ahead(store: Store, record: Record) -> bool:
    if not record.body or event_of(record).is_clipped:
        return False
    if record.verdict != "require_approval" or "waits_for" in record.body:
        return record.verdict == "allow"
    with store.read() as tx:
        return records.find(tx, record.run_id, f"approval {record.body['approval_id']} used") is not None


def _see(record: Record, identity: str, tools: dict[str, Evidence]) -> None:
    event = read_event(record.body["event"])
    actions = actions_of(event, {})
    if masks_script(actions):
        for kind in SCRIPT_EVENTS:
            tools[str(actions[0].tool)].see_operation(kind, {})
        actions = [action for action in actions if action.event == "tool"]
    for action in actions:
        seen = tools[str(action.tool)]
        if action.event == "tool":
            seen.see_call(action.values["args"])
            seen.identities.add(identity)
            seen.always_asks |= record.rule_id == DEFAULT_ID
        elif action.event == "http" and any(masks_host(span.get("http_url")) for span in work_in(event)):
            seen.see_operation("http", {})
        elif action.event in OPERATIONS:
            seen.see_operation(action.event, action.values[action.event])


def _callers(seen: Evidence, everyone: set[str]) -> list[str]:
    """A tool that only some identities used is kept to them. With one identity, the draft suits it under any name."""
    is_plain = all(name and first_mask(name) is None for name in seen.identities)
    return [one_of("identity", seen.identities)] if is_plain and set() < seen.identities < everyone else []


def _rules_for(
    name: str, seen: Evidence, callers: list[str], policies: list[Written], labels: set[str], notes: list[str]
) -> list[Fields]:
    def rule(suffix: str, conditions: list[str], **rest: Any) -> Fields:
        # As `tool`, any other name could be read as a glob, a list, a label or a misspelt label.
        plain = _PLAIN_NAME.fullmatch(name) and not did_you_mean(name, labels)
        when = " && ".join(conditions if plain else [one_of("tool", [name]), *conditions])
        stem = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("-")[:40] or "tool"
        return {
            "id": f"{stem}-{suffix}".replace("budgets.", "budgets-"),
            **({"tool": name} if plain else {}),
            **({"when": when} if when else {}),
        } | rest

    rules, bounds = [], [*callers, *seen.bounds()]
    if seen.calls:
        rules.append(rule("as-seen", bounds, verdict="require_approval" if seen.always_asks else "allow"))
        for asking in _approvals(policies, name):
            # Within the bounds only: a rule that matches beyond them would ask where the default blocks.
            own = [f"({asking['when'].strip()}{chr(10) * ('//' in asking['when'])})"] if "when" in asking else []
            rest = {key: value for key, value in asking.items() if key not in ("id", "tool", "when", "event")}
            rules.append(rule(asking["id"].strip(), [*bounds, *own], **rest))
    for event in sorted(seen.places):
        if (within := seen.within(event)) is None:
            notes.append(f"The {_WORK[event]} of {literal(name)} are masked, unknown or many, and are left open.")
        else:
            reason = f"This is not among the {_WORK[event]} that the tool was seen to use."
            rules.append(rule(event, [f"!({within})"], event=event, verdict="block", reason=reason))
    return rules


def _approvals(policies: list[Written], tool: str) -> list[Fields]:
    return _distinct(
        rule
        for policy in policies
        for rule_id, rule in policy.rules.items()
        if policy.loaded[rule_id].verdict == "require_approval" and policy.alone(rule_id).judges("tool", tool)
    )


def _kept_rules(policies: list[Written]) -> Iterator[Fields]:
    """A draft is no looser than what was in force. But a refusal that only some runs met may refuse the others."""
    for policy in policies:
        for rule_id, rule in policy.rules.items():
            verdict, event = policy.loaded[rule_id].verdict, policy.loaded[rule_id].event
            everywhere = all(rule in other.rules.values() for other in policies)
            if event != "tool" if verdict == "require_approval" else verdict != "allow" and everywhere:
                yield rule


def _kept_settings(policies: list[Written]) -> Fields:
    settings: Fields = {}
    for policy in policies:
        for key, value in policy.fields.items():
            if key in ("tools", "prices"):
                settings[key] = settings.get(key, {}) | value
            elif key == "redact":
                settings[key] = _distinct([*settings.get(key, []), *_listed(value)])
            elif key in ("budgets", "require_context", "fold_repeats") and all(
                other.fields.get(key) == value and not other.policy.shadow for other in policies
            ):
                settings[key] = value
    return settings


def _with_own_ids(rules: list[Fields]) -> list[Fields]:
    named: dict[str, Fields] = {}
    for rule in rules:
        rule_id, repeats = rule["id"].strip(), 1
        while rule_id in named:
            repeats += 1
            rule_id = f"{rule['id'].strip()}-{repeats}"
        named[rule_id] = rule | {"id": rule_id}
    return list(named.values())


def _distinct(items: Iterable[Fields]) -> list[Fields]:
    return list({repr(item): item for item in items}.values())


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        """A number that was copied from another policy is text here, and must not gain quotes."""
        tag = (
            "int"
            if re.fullmatch("0|[1-9][0-9]*", text)
            else "float"
            if re.fullmatch(r"[0-9]+\.[0-9]+", text)
            else "str"
        )
        return self.represent_scalar(f"tag:yaml.org,2002:{tag}", text)


_Dumper.add_representer(str, _Dumper.represent_text)
