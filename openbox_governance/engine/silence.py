"""When a run's silence shows that its process has gone.

Nobody can be heard while the store is down, and afterwards that looks the same as silence. So a run lapses only once
several sweeps, spread over more than a round of heartbeats, have each found the store working and the run silent.
The sweeps are kept in the store, so those of servers, commands and embedded engines count together.
"""

from ..store import Store, runs, sweeps
from ..store.clock import now
from ..store.leases import LEASE_SECONDS

# The first and the last are 15 minutes apart or more, and a heartbeat is sent every ten.
SWEEPS = 4
_APART = 5 * 60 * 10**6
_LEASE = round(LEASE_SECONDS * 1e6)
# A sweep counts against a run that has been silent for this long. It is less than the lease, so that the sweeps have
# been made by the time that the lease ends.
_SUSPICIOUS = _LEASE // 2


def silent_before(store: Store, *, is_sweep: bool) -> int:
    """A run has lapsed if its last sign of life was before this moment. With `is_sweep`, this look is counted too."""
    # Fixed now, so that time spent waiting for the store is not taken for silence.
    moment = now()
    with store.read() as tx:
        if not runs.not_seen_since(tx, moment - _SUSPICIOUS, 1):
            return 0
        counted = [at for at in sweeps.times(tx) if at <= moment]  # the clock may have been set back
    if is_sweep and (not counted or moment - counted[-1] >= _APART):
        with store.write() as tx:
            sweeps.keep(tx, counted := [*counted, now()][-SWEEPS:])
    return min(moment - _LEASE, counted[0] - _SUSPICIOUS) if len(counted) == SWEEPS else 0
