"""The indexes by tool and by time find what reading everything finds."""

import random

from openbox_governance.audit import Filter, erase, list_runs, listing, search
from openbox_governance.store import open_store, queries, records, runs
from openbox_governance.store.clock import now
from tests.audit.trail import append, serve_customers
from tests.store import format_1

LONG = "t" * 200
TOOLS = ["pay", "mail", "rare", f"{LONG}a", f"{LONG}b", "".join(map(chr, range(0x4E00, 0x5E00)))]


def ids(found):
    return sorted(record.id for record in found)


def tools_kept(store):
    with store.read() as tx:
        return sorted(tool for (tool,) in tx.execute("SELECT tool FROM run_tools").fetchall())


def test_a_search_by_time_misses_nothing_when_the_clock_was_set_back(store, monkeypatch):
    chance, times = random.Random(1), [10_000]

    def unsteady():
        times.append(times[-1] + (chance.randrange(-400, 300) if chance.random() < 0.01 else 1))
        return times[-1]

    monkeypatch.setattr(records, "now", unsteady)
    with store.read() as tx:
        last_lane = tx.lanes - 1
    for count, lane in ((256, 0), (130, last_lane), (254, 0)):
        append(store, count, lane)
    everything = list(search(store, Filter()))
    for since in (1, *chance.sample(times, 12), times[128], times[129], times[-1], max(times), max(times) + 1):
        assert ids(search(store, Filter(since=since))) == ids(each for each in everything if each.at >= since)


def test_a_list_by_tool_has_every_run_with_a_record_of_it_in_order(store, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 3)
    monkeypatch.setattr(records, "BLOCK_SIZE", 16)
    monkeypatch.setattr(queries, "BLOCK_SIZE", 16)
    chance, made = random.Random(2), []
    with store.write() as tx:
        for number in range(30):
            name, began = f"run {number}", chance.randrange(1, 10)
            runs.add(tx, runs.Run(name, name, "", "a", None, name, 0, 0, "running", None, None, "", None, began))
            said = [(chance.choice(["tool", "tool_result", "operation", "model"]), chance.choice(TOOLS)) for _ in "abc"]
            for place, (kind, tool) in enumerate(said):
                records.append(tx, 0, records.Entry(name, f"start {place}", kind, tool, "block", None, {}))
            made.append((began, name, {tool for kind, tool in said if kind != "model"}))
    for wanted in [*([tool] for tool in TOOLS), TOOLS[:2], TOOLS[2:], ["absent"]]:
        expected = [name for began, name, tools in sorted(made, reverse=True) if tools & {*wanted} and 2 <= began < 9]
        assert [run.run_id for run in list_runs(store, Filter(tools=tuple(wanted), since=2, until=9))] == expected


def test_an_erasure_takes_the_names_of_its_tools_out_of_the_index(store, store_address, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_SIZE", 1)
    serve_customers(store_address)
    assert tools_kept(store) == ["lookup", "refund", "refund", "wipe"]
    erase(store, Filter(context={"customer": 42}), by="maria")
    assert tools_kept(store) == ["refund", "wipe"]


def test_the_records_of_an_older_store_are_indexed(store_address):
    with format_1.connect(format_1.make(store_address)) as old:
        last = old.execute(f"SELECT max(id) FROM records WHERE id < {records.LANE_SIZE}").fetchone()[0]
        for place in range(last + 1, last + 301):
            values = f"{place}, {now() if place == 100 else 1}, '', '{place}', 'note', '', ''"
            old.execute(f"INSERT INTO records (id, at, run_id, event_key, kind, digest, hash) VALUES ({values})")
    with open_store(store_address) as store:
        everything = list(search(store, Filter()))
        since = max(each.at for each in everything)
        assert ids(search(store, Filter(since=since))) == ids(each for each in everything if each.at == since)
        append(store, 130)  # so that only the index can find the older records
        calls = [each for each in everything if each.kind == "tool" and each.erased_by is None]
        assert calls
        for call in calls:
            assert call.run_id in [run.run_id for run in list_runs(store, Filter(tools=(call.name,)))]
