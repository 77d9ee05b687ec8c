import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from openbox_governance.cli.app import app


def keys(*words):
    return CliRunner().invoke(app, ["keys", *words], catch_exceptions=False)


def test_a_key_is_printed_alone_and_once_before_any_store_exists():
    made = keys("create", "support", "--role", "agent")
    assert re.fullmatch(r"obx_live_\w+\n", made.stdout)
    secret = made.stdout.strip()
    assert secret not in made.stderr + keys("list").output + keys("list", "--json").output
    kept = b"".join(path.read_bytes() for path in Path(".openbox").iterdir())
    assert b"support" in kept and secret.encode() not in kept
    wrong = keys("revoke", secret)
    assert wrong.exit_code == 1 and secret not in wrong.output


def test_a_key_is_revoked_once():
    keys("create", "risk", "--role", "approver")
    (key,) = json.loads(keys("list", "--json").stdout)
    assert (key["name"], key["role"], key["revoked_at"]) == ("risk", "approver", None)
    assert [keys("revoke", key["id"]).exit_code for _ in range(2)] == [0, 1]
    assert "revoked" in keys("list").stdout


@pytest.mark.parametrize(("name", "role"), [("", "agent"), ("a\nb", "agent"), (" a", "agent"), ("a", "admin")])
def test_a_bad_name_or_role_makes_nothing(name, role):
    assert keys("create", name, "--role", role).exit_code == 2
    assert not Path(".openbox").exists()
