"""Whether the policies in force are the ones in their files, as the store or a server tells."""

import os

import httpx

from ..engine import policy_changes, replicas
from ..protocol.verdicts import Unanswered
from ..store import Store, policy_states
from ..store.clock import as_text
from ..transport.connections import Connections, outcomes


def faults_in_store(store: Store, file: str | None) -> list[str]:
    """Those of the running servers, and of an embedded agent that follows this file."""
    path = file and os.path.abspath(os.path.expanduser(file))
    with store.read() as tx:
        running = replicas.running(tx)
        state = policy_states.find(tx, policy_changes.source_of_file(path)) if path else None
    faults = [
        f"The server on {replica.name} did not load a change, so its older rules stay in force: {fault}"
        for replica in running
        for fault in replica.faults
    ]
    # An embedded agent looks at its file only when it acts, so the store may not yet know of a repair.
    if path and state and state.fault and not _has_changed(path, state.since):
        faults.append(
            f"At {as_text(state.since)} an agent did not load a change, and kept policy {state.digest[:12]}: "
            f"{state.fault}"
        )
    return [*faults, *filter(None, [replicas.disagreement(running)])]


async def faults_at_server(url: str, seconds: float) -> list[str]:
    """What its `/health` says. Another kind of server has no such route, or another reply, and so reports nothing."""
    outcomes.set([])
    try:
        async with httpx.AsyncClient(transport=Connections(), timeout=seconds) as client:
            reply = await client.get(f"{url.rstrip('/')}/health")
        return [f"{url}: {problem['message']}" for problem in reply.json()["problems"]]
    except (httpx.HTTPError, Unanswered, ValueError, LookupError, TypeError):
        return []


def _has_changed(path: str, since: int) -> bool:
    try:
        return os.stat(path).st_ctime * 1e6 > since
    except OSError:
        return False
