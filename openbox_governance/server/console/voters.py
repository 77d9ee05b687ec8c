"""Which of the waiting requests need one person's vote."""

from collections.abc import Sequence
from dataclasses import replace

from ...engine.approvals import Vote, read_voters
from ...engine.votes import wait_for
from ...policy import Quorum
from ..users import with_key_names
from .visits import Visit


class Voter:
    """Use it outside a transaction, since it may look up the policy in force."""

    def __init__(self, visit: Visit) -> None:
        self._engine = visit.service.engine
        with visit.service.store.read() as tx:
            self.person = with_key_names(tx, visit.user.person)
        self._digests: dict[str, str] = {}
        self._answers: dict[str, bool] = {}

    def is_needed(self, voters: str) -> bool:
        """`voters` is from `Details.voters`."""
        if voters not in self._answers:
            owner, digest, quorums, votes = read_voters(voters)
            self._answers[voters] = wait_for(self.person, quorums, votes) or (
                self._has_changed(owner, digest) and self._might_be_needed(quorums, votes)
            )
        return self._answers[voters]

    def _has_changed(self, owner: str, digest: str | None) -> bool:
        """A request takes up a new policy at its next poll or vote, and a paused run does not poll."""
        if owner and owner not in self._digests:
            self._digests[owner] = self._engine.policy_of(owner).digest
        return bool(owner) and self._digests[owner] != digest

    def _might_be_needed(self, quorums: Sequence[Quorum], votes: Sequence[Vote]) -> bool:
        """The new policy may have put them in a group. Their vote is checked against it when they give it."""
        return wait_for(self.person, [replace(each, groups={}, count=len(votes) + 1) for each in quorums], votes)
