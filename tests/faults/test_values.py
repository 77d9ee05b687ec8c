"""Awkward arguments and results, through a real loop."""

import pytest

from openbox_governance import GovernanceBlockedError, OpenBoxAgentRTGovernance
from openbox_governance.audit import verify
from openbox_governance.cli.printing import print_run
from openbox_governance.protocol.values import MAX_SIZE, MAX_WORDS, clipped
from openbox_governance.store import open_store, records
from openbox_governance.testing import call
from tests.agents import AGENT, Tools, loop_of, user

CARD = "4111 1111 1111 1111"
BINARY = b"\xff card " + CARD.encode()


def deep():
    value = []
    for _ in range(100):
        value = [value]
    return value


def circular():
    value = []
    value.append(value)
    return value


UNJUDGEABLE = [(lambda: "x" * (MAX_SIZE + 1), "larger than 10 MB"), (deep, "nested"), (circular, "circular")]
ODD = [("a\ud800b", "a\\ud800b"), ("a\0b", "a\0b"), (float("nan"), "nan"), (b"text", "text"), (2**70, 2**70)]


async def run(options, tools, **args):
    async with OpenBoxAgentRTGovernance(instrument=False, **options) as governance:
        return await governance.govern_loop(loop_of([call("pay", **args), "done"], tools)).run(AGENT, user())


def embedded(**policy):
    return {"policy": {"version": 1, **policy}, "store": "trail.db"}


def shown(capsys):
    """What `runs show --full` prints, from a chain that verifies."""
    with open_store("trail.db") as store:
        assert verify(store).ok
        print_run(store, trail("run_id")[0], full=True)
    return capsys.readouterr().out


def trail(column):
    with open_store("trail.db") as store, store.read() as tx:
        return [row[0] for row in tx.execute(f"SELECT {column} FROM records")]


def bodies():
    with open_store("trail.db") as store, store.read() as tx:
        return [records.record_of(row).body for row in tx.execute(f"SELECT {records.COLUMNS} FROM records")]


@pytest.fixture(params=["embedded", "remote"])
def server(request):
    """The options, and a function that gives the events as they were kept."""
    if request.param == "embedded":
        yield embedded(), lambda: [body["event"] for body in bodies()]
    else:
        core = request.getfixturevalue("fake_core")
        yield core.options, lambda: core.events
        core.assert_closed()


def of_tool(events):
    return [event for event in events() if event.get("activity_type") == "pay"]


@pytest.mark.parametrize(("make", "why"), UNJUDGEABLE[:2])
async def test_arguments_that_cannot_be_judged_whole_are_refused_and_the_record_says_why(server, make, why):
    options, events = server
    tools = Tools("pay")
    with pytest.raises(GovernanceBlockedError, match=why):
        await run(options, tools, value=make())
    assert tools.calls == []
    assert why in of_tool(events)[0]["metadata"]["clipped"]


async def test_circular_arguments_are_refused_and_the_record_says_why(server):
    """Not through a loop, which fails on them by itself before it reaches a gate."""
    options, events = server
    async with OpenBoxAgentRTGovernance(instrument=False, **options) as governance:
        with pytest.raises(GovernanceBlockedError, match="circular"):
            async with governance.activity("pay", {"value": circular()}):
                pytest.fail("it ran")
    assert "circular" in of_tool(events)[0]["metadata"]["clipped"]


@pytest.mark.parametrize(("make", "why"), UNJUDGEABLE)
async def test_a_result_that_cannot_be_recorded_costs_nothing_and_the_record_says_why(server, make, why, capsys):
    options, events = server
    await run(options, Tools(pay=lambda _: make()))
    assert why in of_tool(events)[1]["metadata"]["clipped"]
    assert events()[-1]["event_type"] == "WorkflowCompleted"
    if "store" in options:
        assert "clipped from the record: it is" in shown(capsys)


async def test_odd_values_are_judged_in_a_json_form_and_reach_the_tool_unchanged(server, capsys):
    options, events = server
    values, judged = map(list, zip(*ODD, strict=True))
    tools = Tools(pay=lambda args: args["value"])
    await run(options, tools, value=values)
    start, end = of_tool(events)
    assert tools.calls == [("pay", {"value": values})]
    assert start["activity_input"][0]["value"] == end["activity_output"] == judged
    if "store" in options:
        assert "ud800" in shown(capsys)


@pytest.mark.parametrize(
    ("when", "value"),
    [("args.v > 100", float("nan"))]
    + [('args.v.contains("drop table")', v) for v in (b"\xffdrop table", "\ud800drop table", "\0drop table")],
    ids=ascii,
)
async def test_an_odd_value_does_not_slip_past_a_rule(when, value):
    tools = Tools("pay")
    with pytest.raises(GovernanceBlockedError):
        await run(embedded(rules=[{"id": "r", "tool": "pay", "when": when, "verdict": "block"}]), tools, v=value)
    assert tools.calls == []


@pytest.mark.parametrize(("place", "ran"), [("tool_args", []), ("tool_result", ["pay"])])
async def test_binary_data_with_something_to_mask_is_refused(place, ran):
    tools = Tools(pay=lambda _: {"file": [BINARY]})
    with pytest.raises(GovernanceBlockedError, match="not UTF-8"):
        await run(embedded(redact=[{"find": ["card"], "in": [place]}]), tools, file=BINARY)
    assert tools.ran == ran
    assert CARD not in "".join(trail("body"))


async def test_binary_data_with_nothing_to_mask_goes_through_whole():
    tools = Tools("pay")
    await run(embedded(redact=[{"find": ["card"], "in": ["tool_args"]}]), tools, file=b"\xff\xd8JFIF", card=CARD)
    assert tools.calls == [("pay", {"file": b"\xff\xd8JFIF", "card": "<CREDIT_CARD>"})]


async def test_a_long_error_is_marked_as_clipped_and_leaves_no_half_of_a_card(capsys):
    def fail(_):
        raise ValueError("word " * 797 + CARD)

    with pytest.raises(ValueError, match=CARD):
        await run(embedded(redact=[{"find": ["card"], "in": ["record"]}]), Tools(pay=fail))
    assert "4111 " not in "".join(trail("body"))
    assert "[clipped]" in shown(capsys)


@pytest.mark.parametrize("private", [CARD, "GB82 WEST 1234 5698 7654 32", "+1 (415) 555 2671", "ann@example.com"])
def test_a_cut_keeps_all_of_a_private_value_or_none(private):
    for start in range(MAX_WORDS - 50, MAX_WORDS):
        kept = clipped(f"{'x' * start} {private} {'more ' * 20}")
        assert len(kept) < MAX_WORDS
        assert kept.endswith("[clipped]")
        assert private in kept or private[:2] not in kept
