"""Which servers share a store, and whether they have the same policies in force."""

import itertools
import time
from collections.abc import Sequence

from ..store import Store, Transaction, policy_states
from ..store.clock import now
from ..store.policy_states import Replica

# A server reports this often, and counts as gone once it has missed a few.
REPORT_SECONDS = 5.0
GONE_SECONDS = 20.0
# Long enough for a running server's next report to arrive.
LISTEN_SECONDS = 7.0
# A change may take this long to reach every replica.
ROLLOUT_SECONDS = 30.0
# Among a server's digests, that of its flags for single sign-on, which decide who may vote.
# No key's name starts with a space.
SIGN_ON = " single sign-on"


def running(tx: Transaction) -> list[Replica]:
    return policy_states.replicas_seen_after(tx, now() - round(GONE_SECONDS * 1e6))


def heard_from(store: Store) -> list[Replica]:
    """The first servers to report while we wait. Unlike `running`, it is not misled by the reports in a backup."""

    def reports() -> list[Replica]:
        with store.read() as tx:
            return policy_states.replicas_seen_after(tx, 0)

    before, deadline = reports(), time.monotonic() + LISTEN_SECONDS
    while before and time.monotonic() < deadline:
        time.sleep(0.1)
        if new := [replica for replica in reports() if replica not in before]:
            return new
    return []


def disagreement(replicas: Sequence[Replica]) -> str | None:
    """What each has in force, if two have been seen to differ for longer than a rollout takes."""
    if not any(
        one.digests != other.digests
        and min(one.seen_at, other.seen_at) - max(one.since, other.since) > ROLLOUT_SECONDS * 1e6
        for one, other in itertools.combinations(replicas, 2)
    ):
        return None
    each = "; ".join(f"{replica.name} has {in_force(replica)}" for replica in replicas)
    return (
        f"The servers on this store have different policies in force: {each}. Give them all the same files and flags."
    )


def in_force(replica: Replica) -> str:
    return " and ".join(
        digest[:12] + (name and f" for {name.strip()}") for name, digest in sorted(replica.digests.items())
    )
