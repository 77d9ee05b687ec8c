"""A command that finds no store says where to look."""

import pytest
from typer.testing import CliRunner

from openbox_governance.cli.app import app


@pytest.mark.parametrize(("url", "hint"), [("", "in its folder. Run this there"), ("http://127.0.0.1:1", "console")])
def test_a_missing_store_points_to_the_server_if_there_is_one(tmp_path, url, hint):
    command = ["approvals", "list", "--store", str(tmp_path / "none.db")]
    result = CliRunner().invoke(app, command, env={"OPENBOX_API_URL": url})
    assert result.exit_code and hint in f"{result.output}{result.exception}"
