"""The `openbox-governance` command. Exit status: 0 fine, 1 a finding, 2 misuse."""

import sys

__all__ = ["main"]


def main() -> None:
    words = sys.argv[1:]
    # A coding agent waits for `hook` at every call, so it is spared the loading of the other commands.
    if words[:1] == ["hook"] and words[1:2] not in (["install"], ["uninstall"], ["--help"]):
        from ..coding_agents.command import run

        run(words[1:])
    from . import app

    app.main()
