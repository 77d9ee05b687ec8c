"""The benchmarks that reach into the store still run. Nothing here is timed."""

import re
from pathlib import Path

from benchmarks import freezes, listing


def test_a_gate_sends_one_more_statement_only_while_a_freeze_is_in_force(monkeypatch, capsys):
    monkeypatch.setattr(freezes, "ROUNDS", 1)
    freezes.main("governance.db")
    not_looking, no_freeze, frozen = map(int, re.findall(r"(\d+) statements", capsys.readouterr().out))
    assert (no_freeze, frozen) == (not_looking, not_looking + 1)


def test_the_copied_runs_fill_a_page_of_each_list(monkeypatch, capsys):
    monkeypatch.setattr(listing, "SIZES", (1000, 2000))
    Path("openbox.yaml").write_text("version: 1\n")
    listing.measure("SQLite", "openbox.yaml", ["few.db", "many.db"])
    assert re.findall("newest runs|by tool", capsys.readouterr().out) == ["newest runs", "by tool"]
