"""The policy in force, its history, and each older version."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from starlette.responses import Response
from starlette.routing import Route

from ...audit import AuditError
from ...audit.policies import PolicyChange, policy_texts, readable_history
from ...engine import replicas
from ...policy import Policy, PolicyError, load_policy_text
from ...policy.errors import quote
from ...policy.redaction.reading import PLACES
from ...policy.rules import Rule
from ..review import EVERYONE
from ..service import Refused
from .listings import changes_between, lines_of, page_of_lines
from .paging import page_of
from .visits import Visit, signed_in

RULES_PAGE = 40
HISTORY_PAGE = 25
_VIEWS = ("rules", "text", "changes", "history")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


@dataclass(frozen=True, slots=True)
class _Version:
    """One file's text. `key_name` is "" for the base, and None for a text that this server does not have in force."""

    digest: str
    text: str
    key_name: str | None
    policy: Policy | None


@dataclass(frozen=True, slots=True)
class _ShownRule:
    """`terms` are what it matches and whom it asks, each with a label. Those that are code are marked so."""

    id: str
    verdict: str
    is_shadow: bool
    event: str
    tools: str
    reason: str | None
    terms: list[tuple[str, str, bool]]


@signed_in(*EVERYONE)
def policy_page(visit: Visit) -> Response:
    query, files = visit.request.query_params, visit.service.engine.policies.files
    if (view := query.get("view") or "rules") not in _VIEWS:
        raise Refused(400, "bad_request", f"That is not a view of the policy. Use one of: {', '.join(_VIEWS)}.")
    if view in ("text", "changes") and not visit.sees_content:
        raise Refused(403, "forbidden", "The text of a policy needs the role approver or auditor.")
    with visit.service.store.read() as tx:
        running = replicas.running(tx)
    history, damaged = readable_history(visit.service.store)
    if not visit.sees_content:
        history = [replace(change, file=None, reason=None) for change in history]
    version = _version(visit)
    # A fault quotes the file.
    faults = {name: visit.sees_content and file.state.fault for name, file in files.items() if file.state.fault}
    arrivals = (it for it in history[::-1] if it.digest == version.digest and it.change in ("loaded", "first used"))
    previous = next((it.previous for it in history[::-1] if it.digest == version.digest and _changed(it)), None)
    return visit.page(
        "policy",
        200,
        view=view,
        version=version,
        key_names=sorted(files),
        loaded_at=next((change.at for change in arrivals), None),
        previous=previous,
        faults=faults,
        replicas=running,
        replicas_differ=replicas.disagreement(running) is not None,
        in_force=replicas.in_force,
        **_content(visit, view, version, history, previous),
        damaged=damaged,
    )


def _content(
    visit: Visit, view: str, version: _Version, history: list[PolicyChange], previous: str | None
) -> dict[str, object]:
    query, policy = visit.request.query_params, version.policy
    if view == "history":
        changes, after = page_of(history[::-1], query.get("after"), HISTORY_PAGE)
        return {"changes": changes, "after": after}
    if view == "rules":
        in_order = sorted(policy.rules, key=lambda rule: rule.place.line) if policy else []
        rules, after = page_of(in_order, query.get("after"), RULES_PAGE)
        settings = list(_settings(policy)) if policy and visit.sees_content else []
        return {"rules": [_shown_rule(visit, rule) for rule in rules], "settings": settings, "after": after}
    lines, base = lines_of(version.text), None
    if view == "changes":
        base = _kept(visit, digest) if (digest := query.get("from") or previous) else None
        lines = changes_between(base[1], version.text) if base else iter(())
    page, after = page_of_lines(lines, query.get("after"))
    return {"lines": page, "compared_with": base and base[0], "after": after}


def _changed(change: PolicyChange) -> bool:
    return change.change == "loaded" and change.previous not in (None, change.digest)


def _version(visit: Visit) -> _Version:
    query = visit.request.query_params
    in_force = {name: file.loaded for name, file in visit.service.engine.policies.files.items()}
    if not query.get("digest"):
        if (policy := in_force.get(name := query.get("for", ""))) is None:
            raise Refused(404, "not_found", "No agent of that name has a policy file of its own on this server.")
        return _Version(policy.digest, policy.text, name, policy)
    digest, text = _kept(visit, query["digest"])
    for name, policy in in_force.items():
        if policy.digest == digest:
            return _Version(digest, text, name, policy)
    try:
        return _Version(digest, text, None, load_policy_text(text))
    except PolicyError:
        return _Version(digest, text, None, None)


def _kept(visit: Visit, prefix: str) -> tuple[str, str]:
    """A file's digest and text. Of a record's digest for two files, it is the agent's own."""
    try:
        file, text = policy_texts(visit.service.store, prefix)[1][-1]
    except AuditError as fault:
        raise Refused(404, "not_found", str(fault)) from None
    return file.digest, text


def _shown_rule(visit: Visit, rule: Rule) -> _ShownRule:
    about = (rule.id, rule.verdict, rule.shadow, rule.event, ", ".join(tool.text for tool in rule.tools))
    if not visit.sees_content:
        return _ShownRule(*about, None, [])
    # A rule without a reason is given one that only repeats its id and its verdict.
    is_usual = rule.decision.reason.startswith(f"Rule {quote(rule.id)} ")
    return _ShownRule(*about, None if is_usual else rule.decision.reason, list(_terms(rule)))


def _terms(rule: Rule) -> Iterator[tuple[str, str, bool]]:
    if rule.after:
        yield "After", ", ".join(tool.text for tool in rule.after), True
    if rule.when:
        yield "When", rule.when.source, True
    if limit := rule.limit:
        total = f"the sum of {limit.sum.source}" if limit.sum else "the count"
        per = f" for each {limit.per.source}" if limit.per else ""
        window = f" within {_duration(limit.window)}" if limit.window else ""
        yield "Limit", f"{total}{per} would pass {limit.max:,f}{window}", False
    if asked := rule.approvers:
        groups = f" from {' or '.join(asked.groups)}" if asked.groups else ""
        excluded = f", and not {asked.excluding.source}" if asked.excluding else ""
        yield "Needs", f"{asked.count} {'person' if asked.count == 1 else 'people'}{groups}{excluded}", False
    if rule.expires:
        yield "Expires", f"after {_duration(rule.expires)}", False


def _settings(policy: Policy) -> Iterator[tuple[str, str]]:
    if policy.bounds.context:
        yield "Required context", ", ".join(policy.bounds.context)
    if policy.bounds.budgets:
        yield "Budgets for a run", ", ".join(f"{name} {most:,.15g}" for name, most in policy.bounds.budgets.items())
    for place in PLACES:
        if redactor := policy.redactor(place):
            yield f"Masked in the {place.replace('_', ' ')}", ", ".join(kind.name for kind in redactor.kinds)
    for entry in policy.restores.entries:
        if kinds := [kind.name for kind in entry.kinds if kind.label in policy.restores.labels]:
            yield f"Restored: {', '.join(kinds)}", "\n".join(map(str, entry.targets))
    groups = {name: people for it in policy.rules if it.approvers for name, people in it.approvers.groups.items()}
    if groups:
        yield (
            "Groups",
            "\n".join(f"{name}: {', '.join(them) or 'from single sign-on'}" for name, them in groups.items()),
        )
    if labelled := [(tool, labels) for tool, labels in policy.tools.declared.items() if labels]:
        yield "Labels", "\n".join(f"{tool.text}: {', '.join(it.text for it in labels)}" for tool, labels in labelled)


def _duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds % size == 0), ("s", 1))
    return f"{seconds / size:.15g}{unit}"


ROUTES = [Route("/policy", policy_page)]
