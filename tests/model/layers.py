"""The reference model's policy for one agent, as docs/guide/policy-for-each-agent.md describes it."""

from dataclasses import replace

from tests.model.values import HAS_OWN_FILE, Policy

PREFIX = f"{HAS_OWN_FILE}/"


def seen_from_outside(own: Policy | None):
    """Limits, grants and votes go by a rule's id, so this keeps those of the two files apart."""
    return own and replace(own, rules=[replace(rule, id=PREFIX + rule.id) for rule in own.rules])


def is_own(rule_id):
    return rule_id.startswith(PREFIX)


def namesake(rule_id):
    """The id of the other file's rule of the same name."""
    return rule_id.removeprefix(PREFIX) if is_own(rule_id) else PREFIX + rule_id


def cases_at_the_gate(model, call, value, votes):
    """Each case is one where a product with the fault would run a call that is held back, or the reverse."""
    run = model.runs[call.run]

    def holding(files):
        """The rules that keep the call from running."""
        return [rule for rule in model.match(files, run, call.tool, value)[1] if model.holds(rule, call, value, votes)]

    files = model.files_of(run)
    held = holding(files)
    if len(files) == 1:
        if not held and holding({PREFIX: model.own}):
            yield "ran for an agent without the file"
        return
    for prefix, before in model.before_reload.items():
        if bool(held) != bool(holding(files | {prefix: before})):
            yield f"a reload of {name_of(prefix)} decided"
    for rule in model.match(files, run, call.tool, value)[0]:
        is_last_word = set(held) <= {rule} and all(file.default == "allow" for file in files.values())
        if rule.limit and not rule.shadow and is_last_word and model.holds(rule, call, value, votes):
            held_by_other = model.passes_limit(replace(rule, id=namesake(rule.id)), run, value)
            if bool(held) != held_by_other:
                yield f"a limit of {name_of(rule.id)} passed over the other's account"
    if not held:
        yield from cases_of_a_run(model, call, value, votes)
    elif len({is_own(rule.id) for rule in held}) == 1:
        yield from cases_of_one_file(model, call, value, held)


def name_of(rule_id):
    return "the agent's file" if is_own(rule_id) else "the base"


def cases_of_one_file(model, call, value, held):
    """Only one file holds the call back."""
    run, file = model.runs[call.run], name_of(held[0].id)
    asks = all(rule.verdict == "require_approval" for rule in held)
    yield f"only {file} {'asked' if asks else 'refused'}"
    if all(rule.limit for rule in held):
        yield f"only a limit of {file} held a call"
    matching = model.match(model.files_of(run), run, call.tool, value)[1]
    if is_default(held[0]) and not all(map(is_default, matching)):
        yield f"the default of {file} stood against the other's rule"
    if asks and all(model.is_covered(namesake(r.id), model.need(r, call), call, value) for r in held):
        yield f"{file} passed over a grant for the other's rule"


def is_default(rule):
    return rule.id.removeprefix(PREFIX) == "default"


def cases_of_a_run(model, call, value, votes):
    run = model.runs[call.run]
    selected, matching = model.match(model.files_of(run), run, call.tool, value)
    own_asks = any(is_own(rule.id) and rule.verdict == "require_approval" for rule in matching)
    if own_asks and not votes and all(grant.rule for grant in model.grants_in_session(call)):
        yield "ran on a grant for the agent's rule"
    for rule in selected:
        if rule.limit and not rule.shadow and rule not in matching and model.holds(rule, call, value, votes):
            in_both = model.spent(rule, run) + model.spent(replace(rule, id=namesake(rule.id)), run)
            if in_both + rule.limit.amount(value) > rule.limit.most:
                yield "ran as each file has its own account"
