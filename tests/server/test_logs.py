import asyncio
import json
import logging
import warnings
from datetime import datetime

import pytest
from typer.testing import CliRunner

from openbox_governance.cli.app import app
from openbox_governance.engine import Engine
from openbox_governance.server.logs import logging_as
from openbox_governance.store.database import BadData
from tests.serving import tool_start, until

pytestmark = pytest.mark.only_on("sqlite", "the store plays no part")
CARD = "4111 1111 1111 1111"


def test_every_line_of_a_json_log_is_an_object(serve_command):
    served = serve_command(flags=["--log-format", "json"])
    (served.log.parent / "openbox.yaml").write_text('version: 1\nrules: "a\n')
    until(lambda: "was not loaded" in served.log.read_text())
    served.process.terminate()
    served.process.wait(30)
    lines = [json.loads(line) for line in served.log.read_text().splitlines()]
    assert [line["level"] for line in lines] == ["warning", "info", "warning"]
    assert lines[1]["message"] == f"Listening on {served.url}"
    assert all(datetime.fromisoformat(line["time"]).tzinfo for line in lines)


def test_a_mistake_at_start_is_json_too():
    result = CliRunner().invoke(app, ["serve", "--log-format", "json", "--public-url", "box.example"])
    line = json.loads(result.stderr)
    assert result.exit_code == 2 and line["level"] == "error" and "--public-url" in line["message"]


@pytest.mark.parametrize("is_json", [False, True])
def test_a_crash_is_logged_by_type_and_place_without_the_agents_text(serving, monkeypatch, capsys, is_json):
    served = serving()

    def crash(self, tx, policy, arrival):
        if arrival.event.name == "store":
            raise BadData(f"invalid input: {arrival.event.input}")
        try:
            int(str(arrival.event.input))
        except ValueError as fault:
            raise RuntimeError(arrival.event.input) from fault

    async def forgotten():
        raise LookupError(CARD)

    async def forget():
        await asyncio.wait([asyncio.create_task(forgotten())])

    monkeypatch.setattr(Engine, "_answer", crash)
    said = []
    with logging_as(is_json=is_json):
        assert served.evaluate(tool_start("store", {"card": CARD})).status_code == 422
        assert served.evaluate(tool_start("pay", {"card": CARD})).status_code == 500
        asyncio.run(forget())
        warnings.showwarning("It is old.", FutureWarning, "library.py", 1)
        logging.getLogger("openbox_governance").warning("two\nlines \x1b[2J")
        until(lambda: said.append(capsys.readouterr().err) or "RuntimeError" in "".join(said))
    log = "".join(said)
    assert CARD not in log and served.key["agent"] not in log and "\x1b" not in log
    assert all(part in log for part in ("ValueError", "LookupError", "in crash", "cannot hold a value", "It is old."))
    if is_json:
        assert len([json.loads(line) for line in log.splitlines()]) == 5
