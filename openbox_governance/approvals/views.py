"""What an approver is shown."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ..engine.approvals import Details, details_of
from ..engine.votes import yeses
from ..policy import Quorum
from ..policy.people import plain_name
from ..store.approvals import Request
from ..store.clock import as_datetime
from ..store.grants import StoredGrant
from ..store.paused import Saved


@dataclass(frozen=True, slots=True)
class AskingRule:
    """A rule that asks, and where it stands. With no `groups`, anyone who is not excluded may approve."""

    rule_id: str
    reason: str
    groups: tuple[str, ...]
    count: int
    approved_by: tuple[str, ...]
    # How many more people it needs, and the members of its groups who could be among them.
    still_needed: int
    may_approve: tuple[str, ...] = field(repr=False)
    # Whether its "not" gives a name that is no email address, which single sign-on may be unable to match.
    excludes_by_name: bool = False


@dataclass(frozen=True, slots=True)
class Vote:
    """A yes for the arguments as they stand."""

    by: str
    at: datetime
    reason: str | None


@dataclass(frozen=True, slots=True)
class Approval:
    """A request. It holds real values, so its repr leaves them out. For work inside a tool, `args` is that work."""

    id: str
    run_id: str
    event: str
    tool: str
    args: dict[str, Any] = field(repr=False)
    rule_id: str | None
    reason: str
    prompt: str | None = field(repr=False)
    agent_name: str
    context: dict[str, Any] = field(repr=False)
    requested_at: datetime
    expires_at: datetime
    can_edit: bool
    # Where each value that nothing vouches for was first seen.
    origins: tuple[str, ...] = field(default=(), repr=False)
    # Who asks. Unlike `agent_name`, a client of the server cannot choose it.
    identity: str = ""
    rules: tuple[AskingRule, ...] = ()
    votes: tuple[Vote, ...] = ()
    # How often an approver has changed `args`, and if one has, the arguments that the agent gave.
    revision: int = 0
    original_args: dict[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class PausedRun:
    run_id: str
    agent_name: str
    approval_ids: tuple[str, ...]
    paused_at: datetime
    # None where only the policy server knows it.
    identity: str | None = None


@dataclass(frozen=True, slots=True)
class Grant:
    """It covers either `rule_id`, or one exact call of `tool`."""

    id: str
    rule_id: str | None
    tool: str | None
    for_one_session: bool
    by: str
    granted_at: datetime
    expires_at: datetime | None


def approval_of(request: Request) -> Approval:
    details = details_of(request)
    return Approval(
        id=request.id,
        run_id=request.run_id,
        event=request.event,
        tool=request.tool,
        args=details.args if details.edit is None else details.edit,
        rule_id=request.rule_id,
        reason=request.reason,
        prompt=str(details.prompt) if details.prompt else None,
        agent_name=details.event.agent,
        context=details.event.context,
        requested_at=as_datetime(request.requested_at),
        expires_at=as_datetime(request.expires_at),
        can_edit=details.can_edit,
        origins=tuple(details.origins),
        identity=request.identity,
        rules=tuple(_asking_rule(quorum, details) for quorum in details.quorums),
        votes=tuple(Vote(vote.by, as_datetime(vote.at), vote.note) for vote in details.votes if vote.by),
        revision=details.revision,
        original_args=None if details.edit is None else details.args,
    )


def _asking_rule(quorum: Quorum, details: Details) -> AskingRule:
    approved_by = tuple(filter(None, yeses(quorum, details.votes)))
    needed, voted = max(quorum.count - len(approved_by), 0), set(map(plain_name, approved_by))
    others = tuple(name for name in quorum.members if needed and name not in voted)
    about = (quorum.rule_id, quorum.reason, tuple(quorum.groups), quorum.count)
    return AskingRule(*about, approved_by, needed, others, quorum.excludes_by_name)


def paused_run_of(saved: Saved) -> PausedRun:
    return PausedRun(saved.run_id, saved.agent, saved.approval_ids, as_datetime(saved.paused_at), saved.identity)


def grant_of(kept: StoredGrant) -> Grant:
    expires_at = None if kept.expires_at is None else as_datetime(kept.expires_at)
    about = (kept.rule_id, kept.tool, kept.session is not None, kept.granted_by)
    return Grant(kept.id, *about, as_datetime(kept.granted_at), expires_at)
