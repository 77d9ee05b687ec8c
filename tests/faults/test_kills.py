"""A short, seeded form of `benchmarks/kills.py`."""

from benchmarks.kills import kills


def test_no_call_that_ran_is_missing_after_an_agent_that_decides_locally_is_killed(tmp_path):
    wrong, reached = kills(tmp_path, count=2, seed=6)
    assert wrong == []
    assert reached["kills that left events on disk"] and reached["starts that the agent allowed itself"]
