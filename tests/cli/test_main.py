import sys
from pathlib import Path

import pytest

from openbox_governance.cli import main


@pytest.mark.parametrize(
    ("words", "way_out"),
    [
        ("--store s.db approvals list", "--store goes after the command"),
        ("--store=s.db runs list", "--store goes after the command"),
        ("approvals list --store folder", "is a directory. Name the file, such as "),
        ("policy test", "`openbox-governance policy lint` lists this mistake and 1 more."),
    ],
)
def test_misuse_exits_with_2_and_names_the_way_out(monkeypatch, capsys, words, way_out):
    Path("folder").mkdir()
    Path("openbox.yaml").write_text("default: blok\nmode: shadw")
    monkeypatch.setattr(sys, "argv", ["openbox-governance", *words.split()])
    with pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code == 2 and way_out in capsys.readouterr().err
