"""Deciding requests, in the store that holds them."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any, Literal

from ..audit.requests import PastRequest, past_request, past_requests
from ..engine import subjects
from ..engine.approvals import details_of, state_now
from ..engine.facts import RunFacts
from ..engine.grants import Session, any_owners_session, cannot_be_granted, from_request, give, revoke
from ..engine.redaction import masked_words
from ..engine.stopping import stop
from ..engine.votes import Ballot, NotWaiting, policy_behind, take_up_policy
from ..policy import Policy
from ..policy.people import Person
from ..protocol.factories import arguments_as_sent
from ..protocol.values import Unseen
from ..run import wakeup
from ..store import Store, Transaction, approvals, grants, paused, runs
from ..store.approvals import Request
from .views import Approval, Grant, PausedRun, approval_of, grant_of, paused_run_of

Duration = float | timedelta
# From a run's owner, and the digest of the policy that asked, to the policy now in force for it, if that is known here.
PolicyOf = Callable[[str, str | None], Policy | None]


class Approvals:
    """Every method is a plain, quick call that any thread or process may make."""

    _receipt: str | None = None

    def __init__(self, store: Store, policy_of: PolicyOf | None = None) -> None:
        """Without `policy_of`, votes and edits are checked against the policy that last looked at the request."""
        self._store, self._policy_of = store, policy_of

    def pending(self, *, limit: int | None = None, after: str | None = None) -> list[Approval]:
        """The requests that wait, oldest first: all of them, or at most `limit`.

        `after` is the id of the last request of the page before. It keeps its place once it has been decided.
        """
        with self._store.read() as tx:
            found = approvals.pending(tx, _last_of_page(tx, after, limit), limit)
        return [approval_of(request) for request in found]

    def history(self, *, limit: int = 50, after: str | None = None) -> list[PastRequest]:
        """All requests with their decisions and outcomes, newest first. It is paged like `pending`."""
        with self._store.read() as tx:
            return past_requests(tx, _last_of_page(tx, after, limit), limit)

    def read(self, approval_id: str) -> PastRequest:
        """One request, whatever has become of it."""
        with self._store.read() as tx:
            if (request := _find(tx, approval_id)) is None:
                raise NotWaiting(f"There is no request {approval_id!r} in the store at {self._store.where}.")
            return past_request(tx, request)

    def find(self, approval_id: str) -> Approval | None:
        """The request with this id, if it waits."""
        with self._store.read() as tx:
            request = _find(tx, approval_id)
        return approval_of(request) if request is not None and state_now(request) == "pending" else None

    def approve(
        self,
        approval_id: str,
        *,
        by: str | Person,
        reason: str | None = None,
        args: Mapping[str, Any] | None = None,
        grant: Literal["call", "rule"] | None = None,
        duration: Duration | None = None,
        revision: int | None = None,
    ) -> Approval | None:
        """Say yes. Returns the request if it still waits for other people, and None if it is now approved.

        `args` replaces the call's arguments, which voids other people's votes. Once someone has done that, a plain yes
        must name the `revision` that it is for. `grant` also covers this exact call, or its rule, from now on: for
        `duration`, or else for its session.
        """
        if grant not in ("call", "rule", None) or (grant is None and duration is not None):
            raise ValueError('grant must be "call" or "rule", and duration goes with it')
        sent, seconds = None if args is None else arguments_as_sent(args), _seconds(duration)
        with self._deciding(approval_id) as (facts, request, policy):
            tx = facts.tx
            ballot = Ballot(facts, request, _person(by), masked_words(tx, request.run_id, reason), self._receipt)
            if sent is None or revision is not None:
                ballot.require_revision(revision)
            if sent is not None and ballot.is_edit(sent):
                ballot.edit(sent, policy or policy_behind(tx, request))
            if grant is not None:
                ballot.require_may_grant(grant)
            ballot.approve()
            if grant is not None:
                from_request(self._store, tx, request, grant, _person(by), seconds)
        wakeup.wake_request(request.id)
        if grant == "call":
            asked = details_of(request).event
            _warn_if_useless(subjects.opaque_types(asked), subjects.unknown_fields(asked))
        return approval_of(request) if request.state == "pending" else None

    def reject(self, approval_id: str, *, by: str | Person, reason: str | None = None) -> None:
        """Say no. One no from a person who could have said yes ends the request."""
        with self._deciding(approval_id) as (facts, request, _):
            Ballot(facts, request, _person(by), masked_words(facts.tx, request.run_id, reason), self._receipt).reject()
        wakeup.wake_request(request.id)

    def resumable(self) -> list[PausedRun]:
        """The paused runs that wait for no decision any more."""
        with self._store.read() as tx:
            return [paused_run_of(saved) for saved in paused.waiting(tx)]

    def cancel(self, run_id: str, *, by: str = "the application", reason: str | None = None) -> None:
        """End a paused run and delete its saved state. A run that is going is halted at its next gate."""
        with self._store.write(durable=True) as tx:
            named = None if runs.find(tx, run_id) else approvals.find(tx, run_id)
            run = runs.find_locked(tx, named.run_id if named else run_id)
            if run is None or run.ended_at is not None:
                raise NotWaiting(f"No run {run_id!r} is open in the store at {self._store.where}.")
            stopped = stop(RunFacts(self._store, tx, run, {}), _person(by).name, reason)
        self._store.forget()
        wakeup.wake_runs(set(stopped))

    def grant(
        self,
        *,
        by: str,
        rule: str | None = None,
        tool: str | None = None,
        args: Mapping[str, Any] | None = None,
        session_id: str | None = None,
        duration: Duration | None = None,
    ) -> Grant:
        """Approve ahead of time a rule, or one exact call, for a session, a time or both. It never beats a block."""
        if (rule is None) == (tool is None) or (tool is None) != (args is None):
            raise ValueError("a grant covers either rule=, or one exact call given as tool= and args=")
        store = self._store
        unseen = Unseen()
        sent = arguments_as_sent(args or {}, unseen)
        call = None if tool is None else subjects.fingerprint(store, "tool", tool, sent)
        call = call and subjects.for_grant(store, call, unseen.digest())
        _warn_if_useless(unseen.opaque)
        shared = None if session_id is None else any_owners_session(store, session_id)
        session = None if shared is None else Session(shared, shared)
        with store.write(durable=True) as tx:
            return grant_of(give(tx, rule, tool, call, session, _person(by), _seconds(duration)))

    def grants(self) -> list[Grant]:
        with self._store.read() as tx:
            return [grant_of(kept) for kept in grants.in_force(tx)]

    def revoke(self, grant_id: str, *, by: str) -> None:
        with self._store.write(durable=True) as tx:
            if not revoke(tx, grant_id, _person(by).name):
                raise NotWaiting(f"There is no grant {grant_id!r}. List the grants to see their ids.")

    @contextlib.contextmanager
    def _deciding(self, approval_id: str) -> Iterator[tuple[RunFacts, Request, Policy | None]]:
        """A transaction for a request that waits, with the policy in force if that is known here."""
        policy = None
        if self._policy_of is not None:
            with self._store.read() as tx:
                seen = _find(tx, approval_id)
                run = runs.find(tx, seen.run_id) if seen else None
            if seen and seen.private and run:
                policy = self._policy_of(run.owner, details_of(seen).policy)
        with self._store.write(durable=True) as tx:
            run, request = self._waiting(tx, approval_id)
            facts = RunFacts(self._store, tx, run, details_of(request).event.context)
            if policy is not None:
                take_up_policy(facts, request, policy)
            yield facts, request, policy

    def _waiting(self, tx: Transaction, approval_id: str) -> tuple[runs.Run, Request]:
        """The request, locked, so that the first decision wins."""
        seen = _find(tx, approval_id)
        run = None if seen is None else runs.find_locked(tx, seen.run_id)
        request = _find(tx, approval_id)
        if run is None or request is None:
            raise NotWaiting(
                f"There is no request {approval_id!r} in the store at {self._store.where}. "
                "Give its whole id, as `openbox-governance approvals list` shows it."
            )
        if (state := state_now(request)) != "pending":
            state = "approved" if state == "used" else state
            by = f" by {request.decided_by}" if request.decided_by and state in ("approved", "rejected") else ""
            why = f" {request.note}" if state == "cancelled" and request.note else ""
            raise NotWaiting(f"Request {approval_id} is no longer waiting: it was {state}{by}.{why}")
        return run, request


class ReceiptedApprovals(Approvals):
    """Its decisions are recorded with a receipt, by which the console knows a form that is sent twice."""

    def __init__(self, desk: Approvals, receipt: str | None) -> None:
        super().__init__(desk._store, desk._policy_of)
        self._receipt = receipt


def _find(tx: Transaction, approval_id: str) -> Request | None:
    return approvals.find(tx, approval_id) if approval_id.isprintable() else None


def _last_of_page(tx: Transaction, after: str | None, limit: int | None) -> Request | None:
    if limit is not None and (type(limit) is not int or limit < 1):
        raise ValueError("limit must be a whole number, 1 or more")
    last = None if after is None else _find(tx, after)
    if after is not None and last is None:
        raise ValueError(f"there is no request {after!r} to go on after; start again from the first page")
    return last


def _warn_if_useless(opaque: Iterable[str], unknown: tuple[str, ...] = ()) -> None:
    if why := cannot_be_granted(sorted(opaque), unknown):
        warnings.warn(f"This grant will not cover the call: {why}", stacklevel=3)


def _person(by: str | Person) -> Person:
    if isinstance(by, Person):
        return by
    if not isinstance(by, str) or not by.strip() or not by.isprintable():
        raise ValueError("by must name who decides, in printable text, because the record keeps it")
    return Person(by)


def _seconds(duration: Duration | None) -> float | None:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if seconds is not None and (isinstance(seconds, bool) or not 0 < seconds < 10**9):
        raise ValueError("duration must be a timedelta or a number of seconds, above 0 and under 30 years")
    return seconds
