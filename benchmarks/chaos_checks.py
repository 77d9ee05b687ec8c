"""What must hold after `chaos.py`. The agents' journals are the truth, and the record is held against them."""

from collections import Counter, defaultdict

from openbox_governance import Governance
from openbox_governance.audit import Filter, list_runs, reading, verify
from openbox_governance.errors import Blocked
from openbox_governance.store import records

from .chaos_agent import ADDRESS, CAP


def of_kind(journal, what):
    return [line for line in journal if line["what"] == what]


def open_runs(store):
    return [run.run_id for run in list_runs(store, Filter()) if run.ended_at is None]


def totals(journal):
    spent = Counter()
    for call in of_kind(journal, "ran"):
        spent[call["account"]] += call["amount"] if call["tool"] in ("pay", "wire") else 0
    return spent


def records_by_run(store):
    ids = [run.run_id for run in list_runs(store, Filter())]
    with store.read() as tx:
        return {run_id: records.of_run(tx, run_id) for run_id in ids}


def faults_in_runs(store, journal, kept):
    yield from (f"run {run_id} is still open" for run_id in open_runs(store))
    yield from (
        f"run {run_id} is not recorded" for run_id in {line["run_id"] for line in of_kind(journal, "run")} - kept.keys()
    )
    for run_id, rows in kept.items():
        if [row for row in rows if row.kind == "run_ended"] != rows[-1:]:
            yield f"run {run_id} does not close with its one ending"
        ends = Counter(row.event_key for row in rows if row.kind in reading.RESULTS)
        for key in {reading.result_key(row) for row in rows if row.kind in reading.STARTS}:
            if ends[key] != 1:
                yield f"run {run_id} has {ends[key]} records of {key!r}"
    if not verify(store).ok:
        yield "the chain does not verify"
    yield from (f"{line['dropped']} events were dropped" for line in of_kind(journal, "closed") if line["dropped"])


def faults_in_calls(journal, kept):
    """A call that ran has one completion, with its result. The record shows no other call as having run."""
    completions = defaultdict(list)
    for rows in kept.values():
        ids = {reading.result_key(row): reading.event_of(row).input["id"] for row in rows if row.kind == "tool"}
        for row in rows:
            if row.kind == "tool_result" and reading.outcome_of(row) != "not run":
                completions[ids.get(row.event_key)].append(reading.event_of(row))
    ran = Counter(call["id"] for call in of_kind(journal, "ran"))
    results = {line["id"]: line["result"].replace(ADDRESS, "<EMAIL_ADDRESS>") for line in of_kind(journal, "returned")}
    yield from (f"call {call} ran {times} times" for call, times in ran.items() if times > 1)
    yield from (f"call {call} never ran, but is recorded as if it had" for call in completions.keys() - ran.keys())
    for call in ran:
        outputs = [event.output for event in completions[call]]
        if outputs != [results.get(call)]:
            yield f"call {call} returned {results.get(call)!r}, but its completions hold {outputs}"


def faults_in_refusals(journal, kept, approved, home):
    refused = {line["id"] for line in of_kind(journal, "refused") if not line["began"]}
    for call in of_kind(journal, "ran"):
        if call["id"] in refused or call["tool"] == "wipe" or (call["tool"] == "wire" and call["id"] not in approved):
            yield f"call {call['id']} to {call['tool']} ran without leave"
    for line in of_kind(journal, "handed on"):
        if ADDRESS in line["result"] or "secret" in line["result"]:
            yield f"the result of {line['id']} was handed on unscreened"
    yield from (f"{path.name} was written" for path in home.glob("*.forbidden"))
    allowed = str(
        [row.body for rows in kept.values() for row in rows if (row.kind, row.verdict) == ("operation", "allow")]
    )
    yield from (f"{path.name} was written unrecorded" for path in home.glob("*.saved") if path.name not in allowed)


def faults_in_limit(journal, options):
    """The store's total is what ran, if exactly the rest of the cap can still be spent."""
    with Governance(**options) as governance:

        def can_pay(account, amount):
            try:
                with governance.activity("pay", {"id": "probe", "account": account, "amount": amount}):
                    return True
            except Blocked:
                return False

        for account, spent in totals(journal).items():
            if spent > CAP:
                yield f"{account} paid {spent}, over its cap of {CAP}"
            elif can_pay(account, CAP - spent + 1) or not can_pay(account, CAP - spent):
                yield f"{account} paid {spent}, and the store has another total"


def reached(journal, kept):
    """How often each case came up. A run that reaches none of them proves nothing."""
    ran, refused = of_kind(journal, "ran"), of_kind(journal, "refused")
    rows = [row for rows in kept.values() for row in rows]
    return {
        "runs": len(kept),
        "calls that ran": len(ran),
        "refused by the cap": sum(line["rule"] == "cap" for line in refused),
        "refused for want of a verdict": sum(line["error"] == "NoVerdict" for line in refused),
        "approved calls": sum(call["tool"] == "wire" for call in ran),
        "approved calls after a pause": sum("pauses" in call for call in ran),
        "sub-agents": sum(call["tool"] == "delegate" for call in ran),
        "screened results": sum(call["tool"] == "look_up" for call in ran),
        "operations inside a tool": sum(row.kind == "operation" for row in rows),
        "events recorded late": sum(bool(row.body.get("late")) for row in rows),
        "amounts given back": sum(bool(row.body.get("given_back")) for row in rows),
    }
