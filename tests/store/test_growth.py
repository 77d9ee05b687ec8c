"""Cost follows the work. These count the steps of SQLite's virtual machine on the paths of `benchmarks/growth.py`."""

import pytest

from benchmarks import growth
from benchmarks.growing_store import GrowingStore
from openbox_governance import Governance
from openbox_governance.audit import Filter
from openbox_governance.audit.search import criteria_of
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.store import grants, queries, records, sqlite_connection


class Steps:
    count = 0

    def step(self):
        self.count += 1

    def of(self, work, *args):
        before = self.count
        work(*args)
        return self.count - before


@pytest.fixture(scope="module")
def steps():
    counted, connect = Steps(), sqlite_connection.connect

    def counting(*args):
        connection = connect(*args)
        connection.set_progress_handler(counted.step, 1)
        return connection

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite_connection, "connect", counting)
        yield counted


@pytest.fixture(scope="module")
def stores(steps, tmp_path_factory):
    folder = tmp_path_factory.mktemp("growth")
    with GrowingStore(folder / "few.db", folder, 110) as few, GrowingStore(folder / "many.db", folder, 550) as many:
        yield few, many


@pytest.mark.parametrize("path", growth.FLAT)
def test_a_path_with_a_fixed_job_is_flat_in_the_size_of_the_store(steps, stores, path):
    few, many = (steps.of(growth.FLAT[path], it) for it in stores)
    assert 0 < many < few * 1.1


def test_a_search_for_the_newest_records_reads_one_block_in_a_store_of_any_size(steps, stores):
    for it in stores:
        assert 0 < steps.of(growth.BY_TIME["the newest records"], it) < 200 + 6 * records.BLOCK_SIZE


def test_a_new_governance_is_flat_after_an_hour_of_silence_and_a_sweep_looks_at_a_live_run_once(steps, tmp_path, jump):
    starts, second_sweeps = [], []
    for size in (30, 150):
        jump(0)
        with GrowingStore(tmp_path / f"{size}.db", tmp_path, size) as it:
            for seconds in (6000, 6400, 6800):
                jump(seconds)
                assert close_abandoned(it.store) == 0
            jump(7200)
            starts.append(steps.of(lambda: Governance(policy=it.policy, store=it.address).close()))
            close_abandoned(it.store)
            second_sweeps.append(steps.of(close_abandoned, it.store))
    assert starts[1] < starts[0] * 2 and second_sweeps[1] == second_sweeps[0]


@pytest.mark.parametrize("how", growth.ENDINGS)
async def test_ending_a_runs_waiting_calls_is_linear(steps, tmp_path, how):
    each = []
    for count in (20, 100):
        before, after = [steps.count async for _ in growth.end_waiting_calls(tmp_path / f"{count}.db", count, how)]
        each.append((after - before) / count)
    assert 0 < each[1] < each[0] * 1.2


def test_postgresql_reads_only_the_rows_of_the_page_or_the_tool(postgres, tmp_path):
    def rows_read(tx, table):
        sql = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relid = CAST(? AS regclass)"
        return tx.execute(sql, (table,)).fetchone()[0]

    with GrowingStore(postgres.new_schema(), tmp_path, 1000) as it, it.store.read() as tx:
        by_tool = criteria_of(it.store, Filter(tools=("rare",), identity="agent"))
        rare, common = (criteria_of(it.store, Filter(tools=(tool,))) for tool in ("rare", "look_up"))
        before = {table: rows_read(tx, table) for table in ("runs", "run_tools")}
        for _ in range(12):
            assert [len(queries.runs_before(tx, each, (it.filled_at, ""), 20)) for each in (rare, common)] == [1, 20]
        assert all(rows_read(tx, table) - before[table] < 12 * (50 + 2 * records.BLOCK_SIZE) for table in before)
        before = {table: rows_read(tx, table) for table in ("records", "grants")}
        for _ in range(12):  # until the driver has prepared them, and the database has settled on one plan
            assert len(queries.runs_before(tx, by_tool, (it.filled_at, ""), 100)) == 100
            assert "pay" not in grants.tools_covered(tx, ["one", "another"])
        assert rows_read(tx, "records") - before["records"] < 12 * 2500  # the page has the run of 2,002 records
        assert rows_read(tx, "grants") - before["grants"] < 12 * 10
