"""Records of a policy that changed, or failed to. Each is made once, however many processes see the same thing."""

from collections.abc import Collection

from ..store import Transaction, policies, policy_states, records
from ..store.clock import now
from ..store.policy_states import FileState
from ..store.records import Entry
from .policies import Loaded
from .redaction import storable

_AGENT = "agent "


def source_of_file(path: str) -> str:
    """An embedded policy is known by its path. A server's goes by its part, since replicas' paths may differ."""
    return storable(f"file {path}")


def source_of_agent(key_name: str) -> str:
    return f"{_AGENT}{key_name}"


def note(tx: Transaction, source: str | None, path: str | None, loaded: Loaded) -> None:
    """Keep the text, and record what is news to the store. A mapping has no source. Lock the states first."""
    digest, fault = loaded.policy.digest, loaded.fault and storable(loaded.fault)
    is_new = policies.keep(tx, digest, loaded.policy.text)
    last = policy_states.find(tx, source) if source else None
    if last is not None and (last.digest, last.fault) == (digest, fault):
        return
    key_name = source.removeprefix(_AGENT) if source and source.startswith(_AGENT) else None
    if last is not None:
        has_changed = last.digest != digest or fault is None
    else:
        # A store's first policy changes nothing, and neither does a known one that starts from another place.
        has_changed = key_name is not None or (is_new and policies.has_other_than(tx, digest))
    about = {"policy": digest, "file": path}
    if has_changed:
        _record(tx, "loaded", key_name, about | {"previous": last and last.digest, "is_new": is_new})
    if fault is not None:
        _record(tx, "failed", key_name, about | {"reason": fault})
    if source:
        policy_states.keep(tx, FileState(source, digest, fault, now()))


def note_removed(tx: Transaction, key_names: Collection[str]) -> None:
    """Record each agent that had a file of its own, and is not among these. Lock the states first."""
    for state in policy_states.starting_with(tx, _AGENT):
        if (key_name := state.source.removeprefix(_AGENT)) not in key_names:
            policy_states.drop(tx, state.source)
            _record(tx, "removed", key_name, {"previous": state.digest})


def _record(tx: Transaction, did: str, key_name: str | None, body: dict[str, object]) -> None:
    records.lock_lane(tx, 0)
    records.append(tx, 0, Entry("", f"policy {did} {now()}", "policy", key_name, did, None, body))
