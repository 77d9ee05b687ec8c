"""What the tests of each database driver share."""

import inspect
import random

import pytest
from openbox_core.conformance.fake_core import assert_hook_wire_shape

from openbox_governance import Governance, GovernanceBlockedError

ADD = "insert into t values (1)"
NOT_SELECT = 'db.operation != "SELECT"'


def governed(verdict="block", when='db.operation in ["INSERT", "COPY"]', **options):
    rule = {"id": "no-writes", "event": "db", "when": when, "verdict": verdict}
    return Governance(policy={"rules": [rule]}, store="store.db", **options)


async def in_tool(governance, work, *args):
    async with governance.activity("work", {}):
        result = work(*args)
        return await result if inspect.isawaitable(result) else result


def awkward_texts(count):
    """Seeded texts made of quotes, comments, line breaks and statements. Each has `hunter2` in it."""
    chance = random.Random(5)
    pieces = ["'", '"', "`", "\\", "$$", "--", "#", "/*", "*/", "\r\n", " ", "é", "%s", "; drop table t", "*1\r\n$3"]
    return ["hunter2".join("".join(chance.choices(pieces, k=3)) for _ in range(3)) for _ in range(count)]


def spans(core, stage="started"):
    return [span for event in core.find(hook="db_query") for span in event["spans"] if span["stage"] == stage]


async def check_stopped(core, count, work):
    async with governed() as governance:
        with pytest.raises(GovernanceBlockedError, match="no-writes"):
            await in_tool(governance, work)
    assert count() == 0
    async with Governance(**core.options) as governance:
        await in_tool(governance, work)
    assert count() == 1
    for stage in ("started", "completed"):
        assert len([span for span in spans(core, stage) if span["db_operation"] in ("INSERT", "COPY")]) == 1
    for event in core.find(hook="db_query"):
        assert_hook_wire_shape(event)
    core.assert_closed()
