"""`openbox-governance policy history` and `policy show`."""

import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ..defaults import DEFAULT_STORE
from ..plain_text import visible
from .common import AsJson, StoreAddress

if TYPE_CHECKING:
    from ..audit.policies import PolicyChange


def history(store: StoreAddress = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """List the changes of policy, oldest first, and what the running servers have in force."""
    from ..audit.policies import policy_history
    from ..engine import replicas
    from ..store import open_store
    from ..store.clock import as_text

    with open_store(store, create=False) as opened:
        changes = policy_history(opened)
        with opened.read() as tx:
            running = replicas.running(tx)
    disagreement = replicas.disagreement(running)
    if as_json:
        servers = [
            {
                "name": each.name,
                "policies": [
                    {"digest": digest, "key_name": name or None}
                    for name, digest in each.digests.items()
                    if name != replicas.SIGN_ON
                ],
                "since": as_text(each.since),
                "faults": each.faults,
            }
            for each in running
        ]
        listed = [asdict(change) for change in changes]
        typer.echo(json.dumps({"changes": listed, "servers": servers, "disagreement": disagreement}, indent=2))
        return
    lines = [_line(change) for change in changes] or ["No policy has been used with this store."]
    for each in running:
        lines.append(f"The server on {each.name} has {replicas.in_force(each)} in force.")
        lines += [f"Warning: it did not load a change: {fault}" for fault in each.faults]
    for line in lines + [f"Warning: {disagreement}"] * bool(disagreement):
        typer.echo(visible(line))


def _line(change: "PolicyChange") -> str:
    whose = f"for {change.key_name}" if change.key_name else None
    digest = (change.digest or change.previous or "")[:12]
    if change.reason:
        detail = f"stays in force: {change.reason}"
    else:
        detail = f"{change.file or ''}{' is sound again' if change.digest == change.previous else ''}"
    return "  ".join(filter(None, (f"{change.at or 'earlier':27}", f"{change.change:10}", digest, whose, detail)))


def show(
    digest: Annotated[str, typer.Argument(metavar="DIGEST", help="A policy's digest, or its first characters.")],
    store: StoreAddress = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Print a policy as it was when it judged."""
    from ..audit.policies import policy_texts
    from ..store import open_store

    with open_store(store, create=False) as opened:
        whole, files = policy_texts(opened, digest)
    if as_json:
        typer.echo(json.dumps({"digest": whole, "files": [asdict(f) | {"text": text} for f, text in files]}, indent=2))
        return
    for file, text in files:
        if len(files) > 1:
            whose = f"The policy for {file.key_name}" if file.key_name else "The base policy"
            text = f"--- # {whose}, {file.digest[:12]}\n{text.rstrip()}\n"
        # Redirected, a single file comes back exactly. A policy is UTF-8, whatever the terminal's encoding.
        typer.echo(("\n".join(map(visible, text.split("\n"))) if sys.stdout.isatty() else text).encode(), nl=False)
