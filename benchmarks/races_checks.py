"""What must hold after a round of `races.py`, judged by what its tool wrote and what each person was told."""

from dataclasses import dataclass

FINANCE = ("ann", "bob", "cat", "eve")
REQUESTER, OUTSIDER = "eve", "dan"
QUALIFIED = set(FINANCE) - {REQUESTER}
NEEDED = {"wire": 2, "refund": 1}
POLICY = {
    "groups": {"finance": FINANCE},
    "rules": [
        {
            "id": tool,
            "tool": tool,
            "verdict": "require_approval",
            "approvers": {"from": "finance", "count": count, "not": "context.requester"},
        }
        for tool, count in NEEDED.items()
    ],
}


@dataclass
class Vote:
    """`args` are those that its giver read, or wrote. `status` is None if no answer came, so it may have counted."""

    by: str
    decision: str
    args: dict
    sent_at: float
    status: int | None


@dataclass
class Spell:
    """A grant or a freeze. It began within `begun`, and ended within `ended`: each is (asked at, answered at)."""

    by: str
    begun: tuple[float, float]
    ended: tuple[float, float] = (float("inf"), float("inf"))


def faults(played):
    calls = played.lines("ran")
    if len(calls) > 1:
        yield f"its call ran {len(calls)} times"
    for vote in played.votes:
        if vote.status == 200 and vote.by not in QUALIFIED:
            yield f"{vote.by} does not qualify, and was told that the vote counts"
        if vote.status == 200 and vote.decision == "reject" and calls:
            yield f"its call ran after {vote.by} was told that it is rejected"
    for call in calls:
        if (since := allowed_since(played, call, (200, None))) is None:
            yield f"its call ran with {call['args']}, on the votes {played.votes} and the grants {played.grants}"
        # No freeze can recall a verdict that is on its way. But its gate, its votes and its record must be older.
        elif freeze_over(played, call) and played.freeze.begun[1] < max(since, call["asked_at"], played.allowed_at()):
            yield "its call was allowed, and began, during a freeze"


def allowed_since(played, call, statuses):
    """The first moment at which enough had been said for exactly this call, or None if it never had."""
    needed, first_yes = NEEDED[played.call["tool"]], {}
    for vote in sorted(played.votes, key=lambda vote: vote.sent_at):
        if (
            vote.decision == "approve"
            and vote.status in statuses
            and vote.by in QUALIFIED
            and vote.args == call["args"]
        ):
            first_yes.setdefault(vote.by, vote.sent_at)
    moments = list(first_yes.values())[needed - 1 : needed]
    if needed == 1 and call["args"] == played.call["args"]:
        moments += [g.begun[0] for g in played.grants if g.by in QUALIFIED and g.ended[1] > call["asked_at"]]
    return min((moment for moment in moments if moment < call["at"]), default=None)


def freeze_over(played, call):
    """The freeze, if the tool began after it had been added and before anyone asked to lift it."""
    freeze = played.freeze
    return freeze if freeze and freeze.begun[1] < call["at"] < freeze.ended[0] else None


def ending(played):
    said, calls = " ".join(played.results), played.lines("ran")
    if calls and "OutcomeUnknown" in said:
        return "began, and its machine was killed: reported as unknown"
    if calls and calls[0]["args"] != played.call["args"]:
        return "ran as edited"
    if calls:
        by_votes = any(vote.status in (200, None) and vote.by in QUALIFIED for vote in played.votes)
        return (
            "ran on a grant"
            if not by_votes
            else "ran on two votes"
            if played.call["tool"] == "wire"
            else "ran on one vote"
        )
    if "OutcomeUnknown" in said:
        return "never began, as its machine was killed: reported as unknown"
    if "Frozen by" in said or (played.freeze and played.status() == "cancelled" and not played.lacked_votes):
        return "blocked by a freeze" if "tool" in played.selectors else "halted by a freeze"
    if played.lacked_votes:
        return "too few votes"
    if "Rejected:" in said:
        return "rejected"
    return "lost with its machine, having no saved state" if "killed" in said else f"unexplained: {played.results[-3:]}"


def cases(played):
    """What else came up. Rounds that reach none of these prove little."""
    calls, statuses = played.lines("ran"), [vote.status for vote in played.votes]
    return {
        "votes taken": statuses.count(200),
        "votes refused as unqualified": statuses.count(403),
        "votes refused as late, repeated or for old arguments": statuses.count(409),
        "votes with no answer": statuses.count(None),
        "calls that rest on a vote with no answer": sum(allowed_since(played, call, (200,)) is None for call in calls),
        "grants": len(played.grants),
        "revokes": sum(grant.ended[1] < float("inf") for grant in played.grants),
        "freezes, each lifted": played.freeze is not None,
        "calls that ran after a lift": sum(
            bool(played.freeze) and call["at"] > played.freeze.ended[0] for call in calls
        ),
        "calls allowed just before a freeze, that began just after it": sum(
            freeze_over(played, call) is not None for call in calls
        ),
        "resumes": len(played.lines("resumed")),
        "resumes lost to the other machine": sum("already being resumed" in result for result in played.results),
        "replicas killed": played.killed == "replica",
        "machines killed": played.killed == "machine",
        "calls that ran after a kill": sum(call["at"] > played.killed_at for call in calls),
    }
