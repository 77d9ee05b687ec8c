"""Checks of a set-up. Each says what it found and, when that is wrong, the way out."""

import asyncio
import os
import shlex
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from openbox_core.errors import OpenBoxError

from ..defaults import DEFAULT_POLICY
from ..engine.runs import lapsed_runs
from ..governance import Governance
from ..installing import install_command
from ..options import GovernanceOptions, read_options
from ..policy import load_policy
from ..store import Store, open_as_it_is, open_store
from ..store.schema import FORMAT
from ..store.sqlite_connection import MEMORY
from .policy_checks import faults_at_server, faults_in_store

_RUNTIME = "agent-rt"
_SERVER_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    ok: bool
    message: str


def check_setup(policy: str | None, store: str) -> Iterator[Check]:
    """What `Governance()` would meet here. No run is closed, and no store is made or upgraded."""
    file = None
    try:
        options = read_options({"policy": policy, "store": store})
    except OpenBoxError as error:
        yield Check("settings", False, str(error))
    else:
        if options.api_url is None:
            yield _policy(file := str(options.policy or DEFAULT_POLICY))
        else:
            yield (server := asyncio.run(_server(options)))
            faults = asyncio.run(faults_at_server(options.api_url, _SERVER_SECONDS)) if server.ok else []
            yield from (Check("in force", False, fault) for fault in faults)
    yield from _store(store, file)
    yield _runtime()


def _policy(file: str) -> Check:
    if file == DEFAULT_POLICY and not os.path.exists(file):
        return Check("policy", False, f"There is no {file} here. Run `openbox-governance init`, or pass --policy.")
    try:
        load_policy(file)
    except OpenBoxError as error:
        return Check("policy", False, str(error))
    return Check("policy", True, f"{file} loads.")


async def _server(options: GovernanceOptions) -> Check:
    # Under `fail_open` an outage would only warn.
    strict = {"on_api_error": "fail_closed", "instrument": False}
    wait = {"timeout_seconds": min(options.timeout_seconds, _SERVER_SECONDS)}
    try:
        async with Governance(options.model_copy(update=strict | wait)) as governance:
            await governance.validate_key()
    except OpenBoxError as error:
        # A server may repeat the key in its answer.
        key = options.api_key.get_secret_value() if options.api_key else ""
        return Check("server", False, f"{options.api_url}: {str(error).replace(key, '[key]')}")
    return Check("server", True, f"{options.api_url} accepts the key.")


def _store(address: str, policy_file: str | None) -> Iterator[Check]:
    if address == MEMORY:
        yield Check("store", True, "It is in memory, so no record outlives its process.")
        return
    if "://" not in address:
        path = Path(os.path.abspath(os.path.expanduser(address)))
        faults = list(_file_faults(path))
        yield from (Check("store", False, fault) for fault in faults)
        if not os.path.exists(path) or not os.path.getsize(path):
            if not faults:
                yield Check("store", True, f"The first run will make {path}.")
            return
    try:
        with open_as_it_is(address) as store:
            if store.schema.seal:
                yield Check("store", False, store.schema.seal.explain(store.where))
                return
            if store.schema.pending:
                yield Check("store", True, _upgrade_notice(store))
                return
        # Opening it takes the write lock, which shows that it can be written.
        with open_store(address, create=False) as store:
            lapsed, faults = lapsed_runs(store), faults_in_store(store, policy_file)
    except OpenBoxError as error:
        yield Check("store", False, str(error))
        return
    yield Check("store", True, f"{store.where} opens, in format {FORMAT}.")
    yield from (Check("in force", False, fault) for fault in faults)
    if lapsed:
        yield Check(
            "runs",
            False,
            f"{len(lapsed)} lost their process without ending. See `openbox-governance runs show "
            f"{shlex.quote(lapsed[0])}`. The next agent that starts on this store closes them as abandoned.",
        )
    else:
        yield Check("runs", True, "No open run has lost its process.")


def _upgrade_notice(store: Store) -> str:
    older = "Stop any older version that uses it first" if store.is_local else "Older replicas then refuse to work"
    return (
        f"{store.where} is in format {store.schema.format}, and lacks {len(store.schema.pending)} of this version's "
        f"migration steps. The next agent or server applies them, or `openbox-governance store migrate`. {older}."
    )


def _file_faults(path: Path) -> Iterator[str]:
    folder = next(parent for parent in path.parents if os.path.exists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        yield f"{folder} is not a folder that this user can write to. Change that, or pass another --store."
    for file in filter(os.path.isfile, (f"{path}{suffix}" for suffix in ("", "-wal", "-shm"))):
        mode = stat.S_IMODE(os.stat(file).st_mode)
        if os.name == "posix" and mode & 0o077:
            yield f"{file} is open to other users (mode {mode:o}). Run: chmod 600 {shlex.quote(file)}"
        elif not os.access(file, os.W_OK):
            yield f"{file} cannot be written, so every action would be refused. Run: chmod 600 {shlex.quote(file)}"


def _runtime() -> Check:
    pin = next(line for line in metadata.requires("openbox-governance") or () if line.startswith(f"{_RUNTIME}=="))
    install = install_command(pin)
    try:
        installed = metadata.version(_RUNTIME)
    except metadata.PackageNotFoundError:
        return Check("runtime", False, f"{_RUNTIME} is not installed. Run: {install}")
    if f"{_RUNTIME}=={installed}" != pin:
        return Check("runtime", False, f"{_RUNTIME} {installed} is not the supported version. Run: {install}")
    return Check("runtime", True, f"{_RUNTIME} {installed} is the supported version.")
