"""Short, seeded forms of `benchmarks/chaos.py` and `benchmarks/stall.py`."""

from benchmarks import chaos, stall


def test_the_record_is_whole_after_replicas_and_their_database_are_killed_and_frozen(postgres, tmp_path):
    wrong, reached = chaos.chaos(postgres, tmp_path.resolve(), faults=4, seed=28, agents=2)
    assert wrong == []
    assert all(reached[case] for case in (*chaos.KINDS, "calls that ran", "refused for want of a verdict"))


async def test_the_hosts_loop_does_not_wait_for_a_stuck_store(store_address, postgres):
    seconds = 2.5
    stuck = postgres.frozen if "://" in store_address else lambda: stall.locked(store_address)
    found = await stall.stall(store_address, stuck, seconds, agents=12, timeout=1.5)
    # A loop that waited would stand until the wait's time limit, or for the whole stall.
    assert found["during"] < 1.2
    assert found["refused"] and found["is_whole"]
